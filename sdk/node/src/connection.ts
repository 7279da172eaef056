// The application's client as one cache uses it: with a prefix, a timeout and a circuit breaker.

import { adapt, type Client, type Command, type RedisClient } from "./clients.js";
import { failure, messageOf, OutageError } from "./errors.js";
import { type CacheOptions, checkAtLeast, type Guard } from "./options.js";
import { WaitPool } from "./pool.js";
import { Scopes } from "./scope.js";
import { shardOf } from "./slot.js";
import { Deadline } from "./time.js";

/** Errors that blame the request or the setup. Any other means that Redis is down or full. */
const REFUSAL = /^(ERR (?!max number)|WRONGTYPE|NOPERM|NOAUTH|WRONGPASS|CROSSSLOT|NOSEQ|RATELIMIT)/;

/** What all the caches on one client have in common. */
const shared = new WeakMap<RedisClient, { client: Client; pool: WaitPool; scopes: Scopes }>();

export class Connection {
  readonly client: Client;
  readonly #pool: WaitPool;
  readonly scopes: Scopes;
  readonly #timeout: number;
  readonly report: (error: Error) => void;
  readonly #prefix: string;
  /** The nodes that have let a command time out, and when to try each again. */
  readonly #silent = new Map<string, number>();
  #quietUntil = 0;

  constructor(redis: RedisClient, options: CacheOptions) {
    this.client = shared.get(redis)?.client ?? adapt(redis);
    this.#pool = shared.get(redis)?.pool ?? new WaitPool(this.client);
    this.scopes = shared.get(redis)?.scopes ?? new Scopes();
    shared.set(redis, { client: this.client, pool: this.#pool, scopes: this.scopes });
    this.#timeout = checkAtLeast(1, "timeout", options.timeout ?? 2000);
    this.report = options.onError ?? ((error) => console.warn(`cacheguard: ${error.message}`));
    this.#prefix = this.client.keyPrefix + (options.prefix ?? "");
  }

  /** A key's or a tag's name in Redis. The clients put no prefix before a module's keys. */
  name(key: string): string {
    if (typeof key !== "string") throw new TypeError(`expected a string, not ${typeof key}`);
    return this.#prefix + key;
  }

  /** The filter and the item that guard a key, if any do. */
  guardOf(key: string, guard: Guard | undefined): [filter: string, item: string] | undefined {
    if (!guard) return undefined;
    if (typeof guard.keyPrefix !== "string") throw new TypeError("a guard needs a keyPrefix");
    if (!key.startsWith(guard.keyPrefix)) return undefined;
    const filter = this.name(guard.name);
    const item = key.slice(guard.keyPrefix.length);
    return [guard.sharded ? shardOf(filter, this.name(key)) : filter, item];
  }

  /** Rejects with `OutageError` if Redis is down or full. `late` gets a reply past the timeout. */
  send(
    key: string,
    command: Command,
    binary?: boolean,
    late?: (reply: unknown) => void,
  ): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const reply = this.client.send(key, command, binary);
      const deadline = new Deadline(this.#timeout, () => {
        this.#silent.set(this.#node(key), performance.now() + this.#timeout);
        reject(new OutageError(`Redis did not answer within ${this.#timeout} ms`));
      });
      reply.then(
        (value) => {
          if (this.#silent.size > 0) this.#silent.delete(this.#node(key));
          if (deadline.cancel()) resolve(value);
          else late?.(value);
        },
        (cause: unknown) => {
          deadline.cancel();
          const message = messageOf(cause);
          reject(REFUSAL.test(message) ? (cause as Error) : new OutageError(message, { cause }));
        },
      );
    });
  }

  /**
   * Sends a command with `WAIT ms` on a connection of its own. Gives undefined if that fails: the
   * caller then polls over the application's client, which follows redirections and failovers.
   */
  wait(key: string, command: Command, ms: number, binary?: boolean): Promise<unknown> {
    return this.#pool
      .send(key, [...command, "WAIT", String(ms)], ms + this.#timeout, binary)
      .catch((error: unknown) => this.reportOutage(failure("polling instead of waiting", error)));
  }

  /** Throws if the key's node has stopped answering. One caller per timeout may try it anyway. */
  failFast(key: string): void {
    const retryAt = this.#silent.size > 0 ? this.#silent.get(this.#node(key)) : undefined;
    if (retryAt === undefined) return;
    if (performance.now() < retryAt) throw new OutageError("Redis is not answering");
    this.#silent.set(this.#node(key), performance.now() + this.#timeout);
  }

  /** Reports at most one error a second, since in an outage every read has one. */
  reportOutage(error: Error): void {
    if (performance.now() < this.#quietUntil) return;
    this.#quietUntil = performance.now() + 1000;
    this.report(error);
  }

  #node(key: string): string {
    return this.client.isCluster ? this.client.address(key) : "";
  }
}
