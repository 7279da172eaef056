// Connections for commands with WAIT, which on the application's own would stall everything else.

import type { Client, Command, Dedicated } from "./clients.js";
import { Deadline } from "./time.js";

const MAX_CONNECTIONS = 64;
const MAX_IDLE_MS = 30_000;
const SWEEP_MS = 500;

interface Pooled {
  connection?: Dedicated;
  address: string;
  /** Undefined while it is in use. */
  idleSince?: number;
}

export class WaitPool {
  readonly #all = new Set<Pooled>();
  #sweeper: NodeJS.Timeout | undefined;

  constructor(private readonly client: Client) {}

  /** Sends a command on a connection that nothing else is using. Undefined if all are in use. */
  async send(key: string, command: Command, timeout: number, binary?: boolean): Promise<unknown> {
    const pooled = this.#take(this.client.address(key));
    if (!pooled) return undefined;
    let deadline: Deadline | undefined;
    try {
      return await new Promise((resolve, reject) => {
        deadline = new Deadline(timeout, () => reject(new Error("timed out")));
        this.#connected(pooled, key)
          .then((connection) => connection.send(key, command, binary))
          .then(resolve, reject);
      });
    } catch (error) {
      this.#close(pooled);
      throw error;
    } finally {
      deadline?.cancel();
      pooled.idleSince = performance.now();
    }
  }

  #take(address: string): Pooled | undefined {
    const idle = [...this.#all].filter((pooled) => pooled.idleSince !== undefined);
    let pooled = idle.find((candidate) => candidate.address === address);
    if (!pooled) {
      if (this.#all.size >= MAX_CONNECTIONS) {
        if (!idle[0]) return undefined;
        this.#close(idle[0]);
      }
      this.#all.add((pooled = { address }));
      this.#sweeper ??= setInterval(() => this.#sweep(), SWEEP_MS).unref();
    }
    pooled.idleSince = undefined;
    return pooled;
  }

  async #connected(pooled: Pooled, key: string): Promise<Dedicated> {
    if (pooled.connection) return pooled.connection;
    const connection = await this.client.dedicated(key);
    if (!this.#all.has(pooled)) throw new Error("timed out");
    pooled.connection = connection;
    await connection.connect();
    return connection;
  }

  #sweep(): void {
    const now = performance.now();
    for (const pooled of this.#all) {
      const unused = now - (pooled.idleSince ?? now) > MAX_IDLE_MS;
      if (unused || this.client.isClosed()) this.#close(pooled);
    }
    if (this.#all.size === 0) {
      clearInterval(this.#sweeper);
      this.#sweeper = undefined;
    }
  }

  #close(pooled: Pooled): void {
    if (this.#all.delete(pooled)) pooled.connection?.close();
  }
}
