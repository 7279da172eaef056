// The read path: ask Redis, wait for another loader, or load and fill.

import { type Codec, decodeJson, type Encoded, encodeJson } from "./codec.js";
import type { Connection } from "./connection.js";
import { BusyError, failure, OutageError, quote } from "./errors.js";
import { type Answer, type Flights, logicalTime } from "./flights.js";
import { type Entry, Lookup } from "./lookup.js";
import { type BatchLoader, type CacheOptions, type Loader, type ReadOptions } from "./options.js";
import { checkAtLeast, checkList, option } from "./options.js";
import { Scope } from "./scope.js";
import type { Semaphore } from "./semaphore.js";
import { abortable, msUntil, sleep } from "./time.js";

/** Each wait in the server is short, so that a cancelled caller or a dead server is soon noticed. */
const MAX_BLOCK_MS = 1000;
const REFRESH_BACKOFF_MS = 1000;

/** What all the reads of one cache share. */
export interface Shared {
  connection: Connection;
  defaults: CacheOptions;
  flights: Flights;
  /** Limits the loads that have no lease. */
  fallbacks: Semaphore;
  /** The keys whose invalidation is still being retried. Redis may have their old rows. */
  unconfirmed: ReadonlyMap<string, unknown>;
}

/** Reads with one set of options. */
export class Reader {
  readonly #connection: Connection;
  readonly #codec: Codec | undefined;
  readonly #lookup: Lookup;
  readonly #waitMs: number;
  readonly #variant: string;

  constructor(
    private readonly shared: Shared,
    private readonly call: ReadOptions = {},
  ) {
    const { connection, defaults } = shared;
    // Spelled out, since merging objects with a spread would cost a hit more than all the rest.
    const options = {
      noStale: call.noStale ?? defaults.noStale,
      guard: call.guard ?? defaults.guard,
      budget: call.budget ?? defaults.budget,
      lease: call.lease ?? defaults.lease,
    };
    this.#connection = connection;
    this.#codec = defaults.codec;
    this.#lookup = new Lookup(connection, options, defaults.codec !== undefined);
    this.#waitMs = call.wait ?? defaults.wait ?? 10_000;
    this.#variant = (options.noStale ? "!" : " ") + (options.guard?.name ?? "");
  }

  /** Reads a key, or shares the read of another caller in this process. */
  async one(key: string, loader: Loader<unknown>, deadline?: number): Promise<unknown> {
    checkAtLeast(0, "wait", this.#waitMs);
    const entry = this.#lookup.entry(key);
    if (this.#inTransaction([entry])) return this.#asCached(await loader());
    const { flights } = this.shared;
    const arrived = logicalTime();
    // A loader joins no flight: in an outage, that may be waiting for the loader's own turn to end.
    for (let ahead; (ahead = flights.get(entry.name)) && !this.#connection.scopes.current();) {
      deadline ??= performance.now() + this.#waitMs;
      // Out of time, it still asks Redis once for itself.
      if (msUntil(deadline) === 0) break;
      const answer = await flights.join(ahead, msUntil(deadline));
      if (answer && answer.asOf > arrived && answer.variant === this.#variant) {
        return this.#decode(answer.value);
      }
    }
    this.call.signal?.throwIfAborted();
    const flight = flights.start(entry.name);
    let answer: Answer | undefined;
    try {
      let asOf = logicalTime();
      let outage: OutageError | undefined;
      try {
        if (this.#isUnconfirmed(entry)) throw unconfirmed();
        this.#lookup.apply(entry, await this.#lookup.ask(entry));
        if (entry.value === undefined) {
          deadline ??= performance.now() + this.#waitMs;
          asOf = await this.#waitWhileBusy(entry, asOf, deadline);
        }
      } catch (error) {
        if (!(error instanceof OutageError)) throw error;
        outage = error;
      }
      if (entry.value === undefined || entry.lease) {
        const load = async () => new Map([[key, await loader()]]);
        const lost = () => flights.end(entry.name, flight);
        this.#refresh([entry], load);
        if (entry.value === undefined) asOf = await this.#load([entry], load, outage, lost);
      }
      answer = { value: entry.value ?? null, asOf, variant: this.#variant };
    } finally {
      flights.end(entry.name, flight, answer);
    }
    return this.#decode(answer.value);
  }

  async many(keys: readonly string[], loader: BatchLoader<unknown>): Promise<unknown[]> {
    checkAtLeast(0, "wait", this.#waitMs);
    const entries = [...new Set(checkList("keys", keys))].map((key) => this.#lookup.entry(key));
    const load = (missing: string[]) => checkRows(missing, loader);
    if (this.#inTransaction(entries) && keys.length > 0) {
      const loaded = await load([...new Set(keys)]);
      return keys.map((key) => this.#asCached(loaded.get(key)));
    }
    const rows = new Map<string, unknown>();
    let deadline: number | undefined;
    for (let left = entries; left[0]; left = left.filter(({ key }) => !rows.has(key))) {
      this.call.signal?.throwIfAborted();
      const outages = await this.#lookup.askMany(left.filter((it) => !this.#isUnconfirmed(it)));
      for (const entry of left) if (this.#isUnconfirmed(entry)) outages.set(entry, unconfirmed());
      this.#refresh(left, load);
      const mine = left.filter((it) => it.value === undefined && (it.lease ?? outages.has(it)));
      // Its own leases come first, or two batches could wait for each other.
      if (mine.length > 0) await this.#load(mine, load, [...outages.values()][0]);
      for (const { key, value } of left) {
        if (value !== undefined) rows.set(key, this.#decode(value));
      }
      const key = left.find(({ value }) => value === undefined)?.key;
      if (key !== undefined && mine.length === 0) {
        // Whoever loads this key probably loads the others too, so one wait does for all.
        deadline ??= performance.now() + this.#waitMs;
        rows.set(key, await this.one(key, async () => (await load([key])).get(key), deadline));
      }
    }
    return keys.map((key) => rows.get(key));
  }

  /** True if the read must bypass the cache. Throws if it comes from the loader of its own key. */
  #inTransaction(entries: Entry[]): boolean {
    const { scopes } = this.#connection;
    const scope = scopes.current();
    if (scope?.afterCommit) return true;
    if (scope) for (const { name } of entries) scopes.noteRead(scope, name);
    return false;
  }

  #isUnconfirmed({ name }: Entry): boolean {
    return this.shared.unconfirmed.has(name);
  }

  /** Asks until the entry has a value or a lease. Returns when it last asked. */
  async #waitWhileBusy(entry: Entry, asOf: number, deadline: number): Promise<number> {
    while (isBusy(entry)) {
      this.call.signal?.throwIfAborted();
      const blockMs = Math.min(msUntil(deadline), MAX_BLOCK_MS);
      if (blockMs === 0) throw new BusyError(`timed out waiting for ${quote(entry.name)}`);
      const blockEnd = performance.now() + blockMs;
      asOf = logicalTime();
      const reply = await this.#lookup.wait(entry, blockMs);
      if (reply !== undefined) this.#lookup.apply(entry, reply);
      if (isBusy(entry)) {
        // Sleeps only if it wasn't parked, as in a back-off or with no connection to wait on.
        await sleep(Math.min(entry.retryInMs, msUntil(blockEnd)));
        asOf = logicalTime();
        if (reply === undefined) this.#lookup.apply(entry, await this.#lookup.ask(entry));
      }
    }
    await this.#lookup.checkGuard(entry);
    return asOf;
  }

  /** Reloads in the background those entries that came with both a value and a lease. */
  #refresh(entries: Entry[], load: BatchLoader<unknown>): void {
    const due = entries.filter((it) => it.lease && it.value !== undefined).map((it) => ({ ...it }));
    if (!due[0]) return;
    const what = `the refresh of ${quote(due[0].name)} failed`;
    for (const { lease } of due) lease?.keepAlive(this.#lookup.leaseMs);
    this.#fill(due, load).catch((error: unknown) => {
      for (const { lease } of due) void lease?.abort(REFRESH_BACKOFF_MS);
      this.#connection.report(failure(what, error));
    });
  }

  /** Loads entries for a caller that is waiting. In an outage it first waits for its turn. */
  async #load(
    entries: Entry[],
    load: BatchLoader<unknown>,
    outage?: OutageError,
    leaseLost?: () => void,
  ): Promise<number> {
    const { signal } = this.call;
    const { fallbacks } = this.shared;
    const run = async () => {
      if (outage) this.#connection.reportOutage(failure("reading from the database", outage));
      // A read from inside a loader uses that loader's turn, or the two could wait for each other.
      const limited = outage && !this.#connection.scopes.current();
      if (limited && !(await fallbacks.acquire(this.#waitMs))) {
        throw new BusyError(`too many loads are waiting: ${outage.message}`, { cause: outage });
      }
      try {
        return await this.#fill(entries, load, signal);
      } finally {
        if (limited) fallbacks.release();
      }
    };
    for (const { lease } of entries) lease?.keepAlive(this.#lookup.leaseMs, leaseLost);
    try {
      return await abortable(run(), signal);
    } catch (error) {
      await Promise.all(entries.flatMap(({ lease }) => lease?.abort() ?? []));
      throw error;
    }
  }

  /** Runs the loader, and stores the rows that have a lease. Returns when they were current. */
  async #fill(entries: Entry[], load: BatchLoader<unknown>, signal?: AbortSignal): Promise<number> {
    signal?.throwIfAborted();
    const began = logicalTime();
    const scope = new Scope(entries.map(({ name }) => name));
    const rows = await this.#connection.scopes.run(scope, () => load(entries.map((it) => it.key)));
    signal?.throwIfAborted();
    const offered = logicalTime();
    const stored = entries.map(async (entry) => {
      const row = rows.get(entry.key) ?? null;
      entry.value = row === null ? null : this.#encode(row);
      return entry.lease?.store(entry.value, this.#fillOptions(row, entry.key));
    });
    // A fill that is accepted proves that no invalidation came before it was sent.
    return (await Promise.all(stored)).every(Boolean) ? offered : began;
  }

  #fillOptions(row: unknown, key: string): string[] {
    const { defaults } = this.shared;
    const { ttl = defaults.ttl, absentTtl = defaults.absentTtl } = this.call;
    const { stale = defaults.stale, jitter = defaults.jitter } = this.call;
    const named = [defaults.tags, this.call.tags].flatMap((tags = []) =>
      checkList("tags", typeof tags === "function" ? tags(row, key) : tags),
    );
    const tags = [...new Set(named)].map((tag) => this.#connection.name(tag));
    const lifetime =
      row === null
        ? option("PX", absentTtl)
        : [...option("PX", ttl), ...option("STALE", stale), ...option("JITTER", jitter)];
    return tags.length > 0 ? [...lifetime, "TAGS", String(tags.length), ...tags] : lifetime;
  }

  /** A row that bypassed the cache, in the form that a hit would have. */
  #asCached(row: unknown = null): unknown {
    return row === null ? null : this.#decode(this.#encode(row));
  }

  #encode(row: unknown): Encoded {
    return this.#codec ? Buffer.from(this.#codec.encode(row)) : encodeJson(row);
  }

  /** Every caller decodes a copy of its own, so a miss gives just what a hit would. */
  #decode(value: Encoded | null): unknown {
    if (value === null) return null;
    return this.#codec ? this.#codec.decode(Buffer.from(value)) : decodeJson(value.toString());
  }
}

function isBusy(entry: Entry): boolean {
  return entry.value === undefined && !entry.lease;
}

function unconfirmed(): OutageError {
  return new OutageError("an invalidation has not reached Redis yet");
}

/** A map with other keys, such as bare ids, would have every row cached as missing. */
async function checkRows(keys: string[], loader: BatchLoader<unknown>) {
  const asked = new Set(keys);
  const rows = await loader(keys);
  if (rows instanceof Map && [...rows.keys()].every((key) => asked.has(key as string))) {
    return rows as ReadonlyMap<string, unknown>;
  }
  throw new TypeError("a batch loader must return a Map from the keys it was given to their rows");
}
