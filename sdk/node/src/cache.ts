import type { RedisClient } from "./clients.js";
import { Connection } from "./connection.js";
import { quote } from "./errors.js";
import { Flights } from "./flights.js";
import { type HeldLock, Lock, type LockOptions } from "./lock.js";
import type { BatchLoader, CacheOptions, Changes, Loader, ReadOptions } from "./options.js";
import { checkAtLeast, type InvalidateOptions } from "./options.js";
import { Reader, type Shared } from "./reader.js";
import { Semaphore } from "./semaphore.js";
import { abortable } from "./time.js";
import { type Transaction, Writer } from "./writer.js";

/** A cache on the application's Redis client. Make it once. It needs no closing. */
export class Cache {
  readonly #connection: Connection;
  readonly #shared: Shared;
  readonly #reader: Reader;
  readonly #writer: Writer;

  constructor(redis: RedisClient, options: CacheOptions = {}) {
    const connection = new Connection(redis, options);
    const flights = new Flights();
    this.#connection = connection;
    this.#writer = new Writer(connection, flights, options.guard);
    this.#shared = {
      connection,
      defaults: { ...options },
      flights,
      fallbacks: new Semaphore(checkAtLeast(1, "fallbackLoads", options.fallbackLoads ?? 8)),
      unconfirmed: this.#writer.unconfirmed,
    };
    this.#reader = new Reader(this.#shared);
  }

  /** Returns the row, or null if there is none. On a miss one caller loads it, in one process. */
  getOrLoad<T>(key: string, loader: Loader<T>, options?: ReadOptions<T>): Promise<T | null> {
    const row = this.#readerFor(options).one(key, loader);
    return abortable(row, options?.signal) as Promise<T | null>;
  }

  /** Returns a row or null for each key. The loader gets the misses together. */
  getOrLoadMany<T>(
    keys: readonly string[],
    loader: BatchLoader<T>,
    options?: ReadOptions<T>,
  ): Promise<(T | null)[]> {
    const rows = this.#readerFor(options).many(keys, loader);
    return abortable(rows, options?.signal) as Promise<(T | null)[]>;
  }

  /**
   * Runs a database transaction, up to and including its commit, and then invalidates what it
   * changed. The transaction names any further changes, such as a new row's id, to `changed`.
   * Reads inside it bypass the cache.
   */
  write<T>(changes: Changes, transaction: Transaction<T>): Promise<T> {
    return this.#writer.write(changes, transaction);
  }

  /** Drops a row whose change is committed, and refuses the loads of it that are under way. */
  invalidate(key: string, options?: InvalidateOptions): Promise<void> {
    return this.#writer.invalidate({ ...options, keys: [key] });
  }

  /** Invalidates every entry that has the tag. */
  purge(tag: string, options?: InvalidateOptions): Promise<void> {
    return this.#writer.invalidate({ ...options, tags: [tag] });
  }

  /** Runs `work` under a lock. Fails with `LockLostError` if the lock didn't last to its end. */
  async withLock<T>(
    key: string,
    work: (lock: HeldLock) => T | PromiseLike<T>,
    options: LockOptions = {},
  ): Promise<T> {
    return new Lock(this.#connection, this.#connection.name(key), options).run(work);
  }

  /** The next number of a sequence. It is a string, since it may have a prefix or pass 2^53. */
  async next(sequence: string): Promise<string> {
    const name = this.#connection.name(sequence);
    const number = await this.#connection.send(name, ["SEQ.NEXT", name]);
    if (typeof number !== "number" || Number.isSafeInteger(number)) return String(number);
    throw new RangeError(
      `${quote(name)} is past 2^53: use stringNumbers in ioredis, or node-redis 6`,
    );
  }

  #readerFor<T>(options: ReadOptions<T> | undefined): Reader {
    return options ? new Reader(this.#shared, options as ReadOptions) : this.#reader;
  }
}
