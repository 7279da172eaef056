// Tells which loader or transaction a read comes from.

import { AsyncLocalStorage } from "node:async_hooks";
import { quote } from "./errors.js";
import type { Announcement } from "./writer.js";

/** One run of a loader or a transaction. */
export class Scope {
  /** The keys that a loader has read. */
  readonly reads = new Set<string>();
  ended = false;

  constructor(
    /** The keys that a loader is loading. */
    readonly keys: readonly string[],
    /** What a transaction does again once it has ended. */
    readonly afterCommit?: Announcement[][],
  ) {}
}

export class Scopes {
  readonly #storage = new AsyncLocalStorage<Scope>();
  readonly #loading = new Map<string, Scope>();
  #running = 0;

  current(): Scope | undefined {
    const scope = this.#running > 0 ? this.#storage.getStore() : undefined;
    return scope?.ended ? undefined : scope;
  }

  async run<T>(scope: Scope, work: () => T | PromiseLike<T>): Promise<T> {
    for (const key of scope.keys) this.#loading.set(key, scope);
    this.#running++;
    try {
      return await this.#storage.run(scope, work);
    } finally {
      scope.ended = true;
      for (const key of scope.keys) if (this.#loading.get(key) === scope) this.#loading.delete(key);
      // While it is enabled, every promise in the process costs more.
      if (--this.#running === 0) this.#storage.disable();
    }
  }

  /** Notes that a loader reads a key, and throws if it would then wait for itself. */
  noteRead(loader: Scope, key: string): void {
    const needed = new Set([key]);
    for (const other of needed) {
      if (loader.keys.includes(other)) {
        const through = other === key ? "" : `, through the loader of ${quote(key)}`;
        throw new Error(`the loader of ${quote(other)} reads its own key${through}`);
      }
      for (const read of this.#loading.get(other)?.reads ?? []) needed.add(read);
    }
    loader.reads.add(key);
  }
}
