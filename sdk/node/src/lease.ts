// A lease, the right to load one key: renewed while the loader runs, then filled or aborted.

import type { Encoded } from "./codec.js";
import type { Connection } from "./connection.js";
import { failure, OutageError, quote } from "./errors.js";
import { option } from "./options.js";

/** After this long a loader counts as hung, and another reader may take over. */
const MAX_LOAD_MS = 60_000;

export class Lease {
  #renewals: NodeJS.Timeout | undefined;
  #ended = false;

  constructor(
    private readonly connection: Connection,
    readonly key: string,
    private readonly token: string,
  ) {}

  /** Renews it until it is stored or aborted. Calls `lost` if it ends before that. */
  keepAlive(ms: number, lost?: () => void): void {
    const giveUpAt = performance.now() + MAX_LOAD_MS;
    const renew = async () => {
      const reply = performance.now() < giveUpAt ? this.#send("CACHE.RENEW", String(ms)) : 0;
      // After an error the lease may still stand, so the next renewal tries again.
      if (Number(await Promise.resolve(reply).catch(() => 1)) === 1 || this.#ended) return;
      clearInterval(this.#renewals);
      lost?.();
    };
    this.#renewals = setInterval(() => void renew(), Math.min(ms / 3, MAX_LOAD_MS)).unref();
  }

  /** Stores a row, or null for none. False if it was refused, or if Redis is down or full. */
  async store(value: Encoded | null, options: string[]): Promise<boolean> {
    try {
      const stored = await (value === null
        ? this.#send("CACHE.ABSENT", ...options)
        : this.#send("CACHE.FILL", value, ...options));
      this.#end();
      return Number(stored) === 1;
    } catch (error) {
      if (!(error instanceof OutageError)) throw error;
      this.connection.reportOutage(failure(`${quote(this.key)} was not cached`, error));
      void this.abort();
      return false;
    }
  }

  /** Hands the lease to a waiter, or with `backoff` lets nobody load the key for that long. */
  async abort(backoff?: number): Promise<void> {
    if (this.#ended) return;
    this.#end();
    await this.#send("CACHE.ABORT", ...option("BACKOFF", backoff)).catch((error: unknown) => {
      this.connection.reportOutage(failure(`the lease on ${quote(this.key)} will run out`, error));
    });
  }

  #end(): void {
    this.#ended = true;
    clearInterval(this.#renewals);
  }

  #send(name: string, ...args: Encoded[]): Promise<unknown> {
    return this.connection.send(this.key, [name, this.key, this.token, ...args]);
  }
}
