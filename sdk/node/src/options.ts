// What an application passes in. Durations are milliseconds.

import type { Codec } from "./codec.js";

/** Loads a row. `null` or `undefined` means that there is no such row. */
export type Loader<T> = () => T | null | undefined | PromiseLike<T | null | undefined>;

/** Loads the rows of some keys. A key that is left out has no row. */
export type BatchLoader<T> = (keys: string[]) => Rows<T> | PromiseLike<Rows<T>>;
type Rows<T> = ReadonlyMap<string, T | null | undefined>;

/** A filter of the rows that exist, which keeps reads of other ids from the database. */
export interface Guard {
  name: string;
  /** Only keys that start with this are guarded, and the rest of the key is the item. */
  keyPrefix: string;
  /** The guard has a shard in each cluster slot. */
  sharded?: boolean;
}

/** Options of one read. Those that are left out come from the cache. */
export interface ReadOptions<T = unknown> {
  /** How long a row stays fresh. The default is the server's. */
  ttl?: number;
  /** How long "no such row" stays fresh. The default is the server's. */
  absentTtl?: number;
  /** How long past `ttl` the old row is returned while it is reloaded. */
  stale?: number;
  /** Treats a stale row as missing. */
  noStale?: boolean;
  /** The most that `ttl` is shortened at random, in percent. The default is the server's. */
  jitter?: number;
  /** Tags for `purge`. A read's tags are added to the cache's. */
  tags?: readonly string[] | ((row: T | null, key: string) => readonly string[]);
  guard?: Guard;
  /** At most `limit` loads under this name at once, on each Redis node. */
  budget?: { name: string; limit: number };
  /** How long the loader of a dead process holds up others. The default is the server's. */
  lease?: number;
  /** How long to wait for others before failing with `BusyError`. Default 10,000. */
  wait?: number;
  /** Cancels the read, and gives up its lease. */
  signal?: AbortSignal;
}

export interface CacheOptions extends Omit<ReadOptions, "signal"> {
  /** Goes before keys, guards, tags, budgets, locks and sequences, after the client's `keyPrefix`. */
  prefix?: string;
  /** Replaces JSON. */
  codec?: Codec;
  /** How long Redis has to answer before it counts as down. Default 2,000. */
  timeout?: number;
  /** How many loaders run at once while Redis is down or full. Default 8. */
  fallbackLoads?: number;
  /** Gets the errors that no caller does. The default prints them to stderr. */
  onError?: (error: Error) => void;
}

export interface InvalidateOptions {
  /** How long the old row may still be returned while it is reloaded. */
  stale?: number;
  /** For lagging database replicas: nothing loaded within this window outlives it. */
  settle?: number;
}

/** What a transaction inserts, updates or deletes. */
export interface Changes extends InvalidateOptions {
  keys?: readonly string[];
  tags?: readonly string[];
  /** Replaces the cache's guard. */
  guard?: Guard;
}

/** `[name, value]`, or nothing if the value is undefined. */
export function option(name: string, value: number | undefined): string[] {
  return value === undefined ? [] : [name, String(value)];
}

/** Refuses what only the library reads. The server checks the rest. */
export function checkAtLeast(least: number, name: string, value: number): number {
  if (Number.isSafeInteger(value) && value >= least) return value;
  throw new RangeError(`${name} must be an integer of at least ${least}, not ${value}`);
}

/** Refuses a lone string, which would be read as a list of its characters. */
export function checkList(name: string, list: readonly string[]): readonly string[] {
  if (Array.isArray(list)) return list as readonly string[];
  throw new TypeError(`${name} must be an array of strings`);
}
