export { Cache } from "./cache.js";
export type { RedisClient } from "./clients.js";
export type { Codec } from "./codec.js";
export { BusyError, InvalidationError, LockLostError, OutageError } from "./errors.js";
export type { HeldLock, LockOptions } from "./lock.js";
export type {
  BatchLoader,
  CacheOptions,
  Changes,
  Guard,
  InvalidateOptions,
  Loader,
  ReadOptions,
} from "./options.js";
