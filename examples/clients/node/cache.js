// The cacheguard read and write recipe for ioredis.

import { setTimeout as sleep } from "node:timers/promises";
import { Cluster, Command } from "ioredis";

const PATIENCE_MS = 10_000;

/** ioredis knows only the keys of built-in commands. This tells it where to route a module's. */
class ModuleCommand extends Command {
  /** @override */
  getKeys() {
    return [String(this.args[0])];
  }
}

/** The rows of one table, cached under `prefix + id` behind the filter `guard`. */
export class Cache {
  /**
   * @param {import("ioredis").Redis | Cluster} redis
   * @param {string} prefix
   * @param {string} guard
   */
  constructor(redis, prefix, guard) {
    // ioredis doesn't put `keyPrefix` before a module's keys either.
    const keyPrefix = redis.options.keyPrefix ?? "";
    this.redis = redis;
    this.prefix = keyPrefix + prefix;
    this.guard = keyPrefix + guard;
  }

  /**
   * Returns the row, or null if there is none. One caller at a time loads it.
   * @param {string} id
   * @param {() => Promise<string | null>} load
   * @returns {Promise<string | null>}
   */
  async read(id, load) {
    const key = this.prefix + id;
    // A cluster keeps the guard in another slot than the key, so it is asked apart.
    const onCluster = this.redis instanceof Cluster;
    const gate = onCluster ? [] : ["GUARD", this.guard, id];
    const deadline = performance.now() + PATIENCE_MS;
    while (performance.now() < deadline) {
      // No WAIT: the whole process shares one connection, and all of it would wait.
      const [status, value, number] = /** @type {[string, string | null, number]} */ (
        await this.#call("CACHE.LOCKGET", key, ...gate)
      );
      if (status === "busy") {
        await sleep(number);
      } else if (status === "load" && onCluster && (await this.#isBlocked(id))) {
        await this.#call("CACHE.ABORT", key, number);
        return null;
      } else if (status === "load" || status === "refresh") {
        return this.#fill(key, number, load);
      } else {
        return value; // hit and stale carry a value; absent and blocked don't
      }
    }
    throw new Error(`${key} is still being loaded`);
  }

  /**
   * Commits a new or changed row, and drops what was cached of it.
   * @param {string} id
   * @param {() => Promise<void>} commit
   */
  async write(id, commit) {
    await this.#call("GUARD.ADD", this.guard, id);
    try {
      await commit();
    } finally {
      // A commit that reports an error may still have happened.
      await this.#call("CACHE.INVALIDATE", this.prefix + id);
      // A rebuild since the first add may have missed the row.
      await this.#call("GUARD.ADD", this.guard, id);
    }
  }

  /** @param {string} id */
  async #isBlocked(id) {
    return (await this.#call("GUARD.CHECK", this.guard, id)) === "blocked";
  }

  /**
   * @param {string} key
   * @param {number} token
   * @param {() => Promise<string | null>} load
   */
  async #fill(key, token, load) {
    let row;
    try {
      row = await load();
    } catch (error) {
      await this.#call("CACHE.ABORT", key, token);
      throw error;
    }
    if (row === null) {
      await this.#call("CACHE.ABSENT", key, token);
    } else {
      await this.#call("CACHE.FILL", key, token, row);
    }
    return row;
  }

  /**
   * @param {string} name
   * @param {...(string | number)} args the key first
   * @returns {Promise<unknown>}
   */
  async #call(name, ...args) {
    return this.redis.sendCommand(new ModuleCommand(name, args, { replyEncoding: "utf8" }));
  }
}
