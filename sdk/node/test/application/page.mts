// The page's snippets replace the marker below, and run against this stand-in for a database.

import assert from "node:assert/strict";

export const REDIS_URL = String(process.env.REDIS_URL);
const users = new Map([42, 43].map((id) => [id, { id, name: "Ada" }]));
const fences: number[] = [];
const db = {
  findUser: async (id: number) => users.get(id),
  findUsers: async (ids: number[]) => ids.flatMap((id) => users.get(id) ?? []),
  listUsers: async () => [...users.values()],
  renameUser: async (id: number, name: string) => users.set(id, { id, name }),
  insertUser: async (name: string) => users.set(44, { id: 44, name }) && 44,
  transaction: (work: () => Promise<void>) => work(),
  sendInvoices: async (fence: number, signal: AbortSignal) => signal.aborted || fences.push(fence),
};

// SNIPPETS

// @ts-expect-error A row has the type that its loader gives.
assert.equal(user?.age, undefined);
assert.equal(user?.name, "Ada");
assert.deepEqual(team, [user, users.get(43), null]);
assert.equal(page?.length, 2);
assert.equal((await cache.getOrLoad("user:42", () => db.findUser(42)))?.name, "Grace");
assert.equal((await guarded.getOrLoad("user:44", () => db.findUser(44)))?.name, "Alan");
assert.equal((await cache.getOrLoad("users:page:1", () => db.listUsers()))?.length, 3);
assert.ok(Number.isSafeInteger(fences[0]));
assert.equal(orderNumber, "1");
await redis.quit();
