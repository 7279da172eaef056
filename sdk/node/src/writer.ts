// The write path: guards before a commit, invalidations after it, and retries of those that fail.

import type { Command } from "./clients.js";
import type { Connection } from "./connection.js";
import { failure, InvalidationError, messageOf, OutageError, quote } from "./errors.js";
import type { Flights } from "./flights.js";
import { type Changes, checkList, type Guard, option } from "./options.js";
import { Scope } from "./scope.js";
import { sleep } from "./time.js";

const RETRY_FOR_MS = 60_000;
const RETRY_EVERY_MS = 250;
const MAX_RETRYING = 10_000;

/** A command that tells Redis of a change. Its first argument is a key or a tag. */
type Notice = Command & [name: string, subject: string, ...args: string[]];

/** A notice and its sender, since a transaction may change several caches. */
export type Announcement = [Writer, Notice];

export type Transaction<T> = (changed: (more: Changes) => Promise<void>) => T | PromiseLike<T>;

export class Writer {
  /** How many notices about each key or tag are being retried. */
  readonly unconfirmed = new Map<string, number>();
  #retrying = 0;

  constructor(
    private readonly connection: Connection,
    private readonly flights: Flights,
    private readonly guard: Guard | undefined,
  ) {}

  async write<T>(changes: Changes, transaction: Transaction<T>): Promise<T> {
    const afterCommit: Announcement[][] = [];
    const changed = async (more: Changes) => {
      const adds = this.#adds(more);
      // The add is repeated after the commit, since a rebuild in between would miss the row.
      afterCommit.push(this.#own([...adds, ...this.#invalidations(more)]));
      await Promise.all(adds.map((add) => this.#send(add))).catch((error: unknown) => {
        if (!(error instanceof OutageError)) throw error;
        this.connection.reportOutage(failure("a guard was not told before the commit", error));
      });
    };
    const finish = () => this.#announce(afterCommit.flat());
    await changed(changes);
    let result: T;
    try {
      result = await this.connection.scopes.run(new Scope([], afterCommit), () =>
        transaction(changed),
      );
    } catch (error) {
      // A commit that reports an error may still have happened.
      await finish().catch(this.connection.report);
      throw error;
    }
    await finish().catch((error: unknown) => {
      throw Object.assign(error as InvalidationError, { result });
    });
    return result;
  }

  async invalidate(changes: Changes): Promise<void> {
    await this.#announce(this.#own([...this.#adds(changes), ...this.#invalidations(changes)]));
  }

  #own(notices: Notice[]): Announcement[] {
    return notices.map((notice) => [this, notice]);
  }

  #adds({ keys = [], guard = this.guard }: Changes): Notice[] {
    return checkList("keys", keys).flatMap((key): Notice[] => {
      const filterAndItem = this.connection.guardOf(key, guard);
      return filterAndItem ? [["GUARD.ADD", ...filterAndItem]] : [];
    });
  }

  #invalidations({ keys = [], tags = [], stale, settle }: Changes): Notice[] {
    const options = [...option("STALE", stale), ...option("SETTLE", settle)];
    const notice = (name: string) => (subject: string) =>
      [name, this.connection.name(subject), ...options] satisfies Notice;
    return [
      ...keys.map(notice("CACHE.INVALIDATE")),
      ...checkList("tags", tags).map(notice("CACHE.PURGE")),
    ];
  }

  async #announce(all: Announcement[]): Promise<void> {
    // Inside a transaction nothing is committed yet, so another reader may cache the old row again.
    this.connection.scopes.current()?.afterCommit?.push(all);
    const errors: Error[] = [];
    const retries: Promise<void>[] = [];
    const announce = async ([writer, notice]: Announcement, earlier?: Promise<unknown>) => {
      try {
        await writer.#send(notice);
        if (earlier) void writer.#retry(notice, earlier);
      } catch (cause) {
        const retried = cause instanceof OutageError && writer.#retrying < MAX_RETRYING;
        if (retried) retries.push(writer.#retry(notice, earlier));
        const what = `${describe(notice)} failed${retried ? ", and is being retried" : ""}`;
        errors.push(new InvalidationError(`${what}: ${messageOf(cause)}`, { cause }));
      }
      // Callers that wait behind a load of the old row can start a new one.
      if (notice[0] === "CACHE.INVALIDATE") writer.flights.end(notice[1]);
    };
    // Purges go last, and again after a retry, or a page could be rebuilt from an old row.
    const isPurge = ([, [name]]: Announcement) => name === "CACHE.PURGE";
    await Promise.all(all.filter((one) => !isPurge(one)).map((one) => announce(one)));
    const earlier = retries.length > 0 ? Promise.all(retries) : undefined;
    await Promise.all(all.filter(isPurge).map((one) => announce(one, earlier)));
    if (errors[0]) throw errors[0];
  }

  async #retry(notice: Notice, earlier?: Promise<unknown>): Promise<void> {
    this.#count(notice[1], 1);
    await earlier;
    const giveUpAt = performance.now() + RETRY_FOR_MS;
    for (let done = false; !done;) {
      await sleep(RETRY_EVERY_MS);
      try {
        await this.#send(notice);
        done = true;
      } catch (error) {
        done = performance.now() > giveUpAt || this.connection.client.isClosed();
        if (done) this.connection.report(failure(`gave up on ${describe(notice)}`, error));
      }
    }
    this.#count(notice[1], -1);
  }

  #count(subject: string, change: number): void {
    this.#retrying += change;
    const count = (this.unconfirmed.get(subject) ?? 0) + change;
    if (count > 0) this.unconfirmed.set(subject, count);
    else this.unconfirmed.delete(subject);
  }

  /** A purge may go to any primary, so it is routed as if its tag were a key. */
  async #send(notice: Notice): Promise<void> {
    this.connection.failFast(notice[1]);
    await this.connection.send(notice[1], notice).catch((error: unknown) => {
      // A guard with no room for an item disarms itself, so it blocks no row.
      if (notice[0] !== "GUARD.ADD" || !messageOf(error).startsWith("OOM")) throw error;
      this.connection.reportOutage(failure(`the guard ${quote(notice[1])} is disarmed`, error));
    });
  }
}

function describe([name, subject]: Notice): string {
  return `${name} ${quote(subject)}`;
}
