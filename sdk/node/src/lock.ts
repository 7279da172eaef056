// A scoped lock, with a watchdog that renews it and gives notice if it is lost.

import { randomUUID } from "node:crypto";
import type { Command } from "./clients.js";
import type { Connection } from "./connection.js";
import { BusyError, failure, LockLostError, OutageError, quote } from "./errors.js";
import { checkAtLeast, option } from "./options.js";
import { abortable, msUntil, sleep } from "./time.js";

const RETRY_MS = 50;
const MAX_TIMER_MS = 2 ** 31 - 1;

export interface LockOptions {
  /** How long the lock outlives a dead holder. Default 30,000. */
  ttl?: number;
  /** How long to wait for it before failing with `BusyError`. Default 10,000. */
  wait?: number;
  /** Holds it together with other shared holders. */
  shared?: boolean;
  /** Holds one of this many permits. */
  permits?: number;
  /** Cancels the wait. */
  signal?: AbortSignal;
}

export interface HeldLock {
  /** Higher than every earlier holder's. Have the resource refuse a write with a lower one. */
  fence: number;
  /** Aborts with a `LockLostError` when the lock is lost. */
  signal: AbortSignal;
}

export class Lock {
  readonly #owner = randomUUID();
  readonly #lost = new AbortController();
  readonly #ttl: number;
  #expiry: NodeJS.Timeout | undefined;
  #ended = false;

  constructor(
    private readonly connection: Connection,
    private readonly key: string,
    private readonly options: LockOptions,
  ) {
    this.#ttl = Math.min(checkAtLeast(1, "ttl", options.ttl ?? 30_000), MAX_TIMER_MS);
  }

  async run<T>(work: (lock: HeldLock) => T | PromiseLike<T>): Promise<T> {
    const { signal } = this.#lost;
    let watchdog: NodeJS.Timeout | undefined;
    let result: T;
    let released: boolean;
    try {
      const fence = await abortable(this.#acquire(), this.options.signal);
      watchdog = setInterval(() => void this.#renew().catch(() => false), this.#ttl / 3).unref();
      result = await work({ fence, signal });
    } finally {
      clearInterval(watchdog);
      // Also after a failed wait: it leaves the queue, and undoes a grant whose reply was lost.
      released = await this.#release();
    }
    if (!released) this.#lose();
    signal.throwIfAborted();
    return result;
  }

  async #acquire(): Promise<number> {
    const { wait = 10_000, shared, permits, signal } = this.options;
    const deadline = performance.now() + checkAtLeast(0, "wait", wait);
    const mode = [...(shared ? ["SHARED"] : []), ...option("PERMITS", permits)];
    const acquire = this.#command("LOCK.ACQUIRE", String(this.#ttl), ...mode);
    for (;;) {
      signal?.throwIfAborted();
      try {
        const asked = performance.now();
        const fence = await this.connection.send(this.key, acquire);
        if (fence !== null) {
          this.#validFrom(asked);
          return Number(fence);
        }
      } catch (error) {
        if (!(error instanceof OutageError) || msUntil(deadline) === 0) throw error;
      }
      const ms = msUntil(deadline);
      if (ms === 0) throw new BusyError(`the lock ${quote(this.key)} is held by another`);
      signal?.throwIfAborted();
      // A grant here is repeated above, which gives the same fence and a ttl with a known start.
      const waited = await this.connection.wait(this.key, acquire, ms);
      if (waited === undefined) await sleep(RETRY_MS);
      // The caller cancelled, and its release may have overtaken the wait.
      else if (this.#ended) await this.#release();
    }
  }

  async #renew(): Promise<void> {
    const asked = performance.now();
    const renew = this.#command("LOCK.RENEW", String(this.#ttl));
    if (Number(await this.connection.send(this.key, renew)) === 1) this.#validFrom(asked);
    else if (!this.#ended) this.#lose();
  }

  /** The lock counts as lost if no renewal gets through before the ttl has passed. */
  #validFrom(asked: number): void {
    clearTimeout(this.#expiry);
    if (this.#ended) return;
    this.#expiry = setTimeout(() => this.#lose(), msUntil(asked + this.#ttl)).unref();
  }

  /** False if Redis says that the lock wasn't held. */
  async #release(): Promise<boolean> {
    this.#ended = true;
    clearTimeout(this.#expiry);
    try {
      return Number(await this.connection.send(this.key, this.#command("LOCK.RELEASE"))) === 1;
    } catch (error) {
      this.connection.reportOutage(failure(`the lock ${quote(this.key)} will run out`, error));
      return true;
    }
  }

  #lose(): void {
    this.#lost.abort(new LockLostError(`the lock ${quote(this.key)} was lost`));
  }

  #command(name: string, ...args: string[]): Command {
    return [name, this.key, this.#owner, ...args];
  }
}
