// Asks Redis for keys: CACHE.LOCKGET and CACHE.MLOCKGET, and what their replies mean.

import type { Command } from "./clients.js";
import type { Encoded } from "./codec.js";
import type { Connection } from "./connection.js";
import { OutageError, quote } from "./errors.js";
import { Lease } from "./lease.js";
import { option, type ReadOptions } from "./options.js";
import { slotOf } from "./slot.js";

/** The server's default, which a hit then needn't carry. */
const DEFAULT_LEASE_MS = 3000;
const MAX_KEYS_PER_COMMAND = 1000;

/** One key of a read, and what was last learned about it. */
export interface Entry {
  /** As the application gave it. */
  key: string;
  /** In Redis. */
  name: string;
  guard: [filter: string, item: string] | undefined;
  /** Null for "no such row"; undefined while there is no answer. */
  value: Encoded | null | undefined;
  /** Comes with no value for `load`, and with one for `refresh`. */
  lease: Lease | undefined;
  /** After `busy`. */
  retryInMs: number;
}

export class Lookup {
  readonly leaseMs: number;
  readonly #args: string[];

  constructor(
    private readonly connection: Connection,
    private readonly options: Pick<ReadOptions, "noStale" | "guard" | "budget" | "lease">,
    private readonly binary: boolean,
  ) {
    const { lease, noStale, budget } = options;
    this.leaseMs = lease ?? DEFAULT_LEASE_MS;
    this.#args = option("LEASE", lease);
    if (noStale) this.#args.push("NOSTALE");
    if (budget) this.#args.push("BUDGET", connection.name(budget.name), String(budget.limit));
  }

  entry(key: string): Entry {
    const name = this.connection.name(key);
    const guard = this.connection.guardOf(key, this.options.guard);
    return { key, name, guard, value: undefined, lease: undefined, retryInMs: 0 };
  }

  /** Sends a read of one key. Pass the reply to `apply`. */
  ask(entry: Entry): Promise<unknown> {
    this.connection.failFast(entry.name);
    return this.connection.send(entry.name, this.#command(entry), this.binary, (reply) =>
      this.#abortLeases([entry], [reply]),
    );
  }

  /** Like `ask`, but waits in the server. Gives undefined if there is no connection for that. */
  wait(entry: Entry, ms: number): Promise<unknown> {
    return this.connection.wait(entry.name, [...this.#command(entry), "POOLED"], ms, this.binary);
  }

  apply(entry: Entry, reply: unknown): void {
    const [word, value, integer] = reply as [Encoded, Encoded | null, number | string];
    const status = String(word);
    if (status === "load" || status === "refresh") {
      entry.lease = new Lease(this.connection, entry.name, String(integer));
    }
    if (value !== null && (status === "hit" || status === "stale" || status === "refresh")) {
      entry.value = value;
    } else if (status === "absent" || status === "blocked") {
      entry.value = null;
    } else if (status === "busy") {
      entry.retryInMs = Number(integer);
    } else if (status !== "load") {
      throw new Error(`unknown status ${quote(status)} in the read of ${quote(entry.name)}`);
    }
  }

  /** Reads many keys at once, with one command for each slot. Gives those that met an outage. */
  async askMany(entries: Entry[]): Promise<Map<Entry, OutageError>> {
    const unreached = new Map<Entry, OutageError>();
    const results = await Promise.allSettled(
      this.#groups(entries).map((group) =>
        this.#askGroup(group).catch((error: unknown) => {
          if (!(error instanceof OutageError)) throw error;
          for (const entry of group) unreached.set(entry, error);
        }),
      ),
    );
    const refused = results.find((result) => result.status === "rejected");
    if (!refused) return unreached;
    for (const { lease } of entries) void lease?.abort();
    throw refused.reason;
  }

  /** After `load`, asks a guard that is in another slot than the key, and so wasn't asked yet. */
  async checkGuard(entry: Entry): Promise<void> {
    const { guard, lease, value } = entry;
    if (!guard || !lease || value !== undefined || this.#inlineGuard(entry)) return;
    // On an error the read passes, as it does when the guard is missing.
    const verdict = await this.connection.send(guard[0], ["GUARD.CHECK", ...guard]).catch(() => "");
    if (String(verdict) !== "blocked") return;
    entry.value = null;
    entry.lease = undefined;
    await lease.abort();
  }

  async #askGroup(group: [Entry, ...Entry[]]): Promise<void> {
    const [first] = group;
    let replies: unknown[];
    if (group.length === 1) {
      replies = [await this.ask(first)];
    } else {
      const names = group.map(({ name }) => name);
      const filter = this.#inlineGuard(first)?.[0];
      const items = group.flatMap(({ guard }) => guard?.[1] ?? []);
      const guard = filter === undefined ? [] : ["GUARD", filter, ...items];
      this.connection.failFast(first.name);
      replies = (await this.connection.send(
        first.name,
        ["CACHE.MLOCKGET", String(names.length), ...names, ...guard, ...this.#args],
        this.binary,
        (late) => this.#abortLeases(group, late as unknown[]),
      )) as unknown[];
    }
    try {
      group.forEach((entry, index) => this.apply(entry, replies[index]));
    } catch (error) {
      this.#abortLeases(group, replies);
      throw error;
    }
    await Promise.all(group.filter(({ lease }) => lease).map((entry) => this.checkGuard(entry)));
  }

  /** Splits keys into those that one command may name together. */
  #groups(entries: Entry[]): [Entry, ...Entry[]][] {
    const groups: [Entry, ...Entry[]][] = [];
    const open = new Map<string, Entry[]>();
    for (const entry of entries) {
      const slot = this.connection.client.isCluster ? slotOf(entry.name) : 0;
      // The server would take a key of MLOCKGET that is spelled GUARD for the option.
      const alone = /^guard$/i.test(entry.name);
      const id = alone ? entry.name : `${slot} ${this.#inlineGuard(entry)?.[0] ?? ""}`;
      const group = open.get(id);
      if (group && group.length < MAX_KEYS_PER_COMMAND) {
        group.push(entry);
      } else {
        const started: [Entry] = [entry];
        open.set(id, started);
        groups.push(started);
      }
    }
    return groups;
  }

  #command(entry: Entry): Command {
    const guard = this.#inlineGuard(entry);
    // In lower case, which saves ioredis from converting it several times.
    const command: Command = ["cache.lockget", entry.name];
    if (guard) command.push("GUARD", guard[0], guard[1]);
    for (const arg of this.#args) command.push(arg);
    return command;
  }

  /** The entry's guard, if one command may name both it and the key. */
  #inlineGuard({ guard, name }: Entry): Entry["guard"] {
    if (!guard || !this.connection.client.isCluster || this.options.guard?.sharded) return guard;
    return slotOf(guard[0]) === slotOf(name) ? guard : undefined;
  }

  /** Gives back the leases in replies that no caller will use, such as those past the timeout. */
  #abortLeases(entries: Entry[], replies: unknown[]): void {
    entries.forEach(({ name }, index) => {
      const [status, , token] = (replies[index] as unknown[]).map(String);
      if (status !== "load" && status !== "refresh") return;
      void new Lease(this.connection, name, String(token)).abort();
    });
  }
}
