// What is particular to Node and its clients. The conformance suite has the rest.

import assert from "node:assert/strict";
import { after, before, beforeEach, describe, test, type TestContext } from "node:test";
import { deserialize, serialize } from "node:v8";
import { BusyError, Cache, type CacheOptions, LockLostError, type RedisClient } from "cacheguard";
import { Redis } from "ioredis";
import { createClient, createClientPool } from "redis";
import { eventually, type Server, startServer } from "./server.js";

let server: Server;
before(async () => (server = await startServer()));
after(() => server.stop());

const unexpected = () => assert.fail("the loader ran");
const info = (field: string, value: number) => async () =>
  (await server.admin.info()).includes(`\n${field}:${value}\r`);

/** Starts a load of the key that ends only when the test says so. */
async function holdLoad(cache: Cache, key: string, signal?: AbortSignal) {
  let finish: ((row: unknown) => void) | undefined;
  const read = cache.getOrLoad<unknown>(key, () => new Promise((resolve) => (finish = resolve)), {
    signal,
  });
  await eventually("the load began", () => finish);
  return { read, finish: finish! };
}

type Client = RedisClient & { select(db: number): Promise<unknown> };
const clients: Record<string, (t: TestContext, keyPrefix?: string) => Client | Promise<Client>> = {
  ioredis(t, keyPrefix) {
    const redis = new Redis(server.url, { keyPrefix, enableAutoPipelining: true });
    t.after(() => redis.disconnect());
    return redis;
  },
  async "node-redis"(t, keyPrefix) {
    const redis = await createClient({ url: server.url, keyPrefix }).connect();
    t.after(() => redis.destroy());
    return redis;
  },
};

for (const [name, connect] of Object.entries(clients)) {
  describe(name, () => {
    const open = async (t: TestContext, options?: CacheOptions) =>
      new Cache(await connect(t), { timeout: 20_000, ...options });
    beforeEach(() => server.admin.flushall());

    test("the client's keyPrefix goes before the cache's, once", async (t) => {
      const cache = new Cache(await connect(t, "app:"), { prefix: "v1:" });
      await cache.getOrLoad("a", () => 1, { tags: ["t"] });
      assert.deepEqual(await server.admin.keys("*"), ["app:v1:a"]);
      await server.admin.call("CACHE.PURGE", "app:v1:t");
      assert.equal(await cache.getOrLoad("a", () => 2), 2);
    });

    test("a budget is shared under its prefixed name, as in other languages", async (t) => {
      const cache = await open(t, { prefix: "app:", budget: { name: "db", limit: 1 }, wait: 0 });
      await server.admin.call("CACHE.LOCKGET", "b", "LEASE", 600_000, "BUDGET", "app:db", 1);
      await assert.rejects(cache.getOrLoad("a", unexpected), BusyError);
    });

    test("a wait is in the selected database, and its connection ends with the client", async (t) => {
      await t.test("wait", async (t) => {
        await server.admin.set("a", '"of database 0"');
        const redis = await connect(t);
        await redis.select(3);
        const load = await holdLoad(new Cache(redis), "a");
        const waiting = new Cache(redis).getOrLoad("a", unexpected);
        await eventually("it waited", info("blocked_clients", 1));
        load.finish("of database 3");
        assert.deepEqual(await Promise.all([waiting, load.read]), Array(2).fill("of database 3"));
      });
      await eventually("all were closed", info("connected_clients", 1));
    });

    test("a codec gets its bytes back, also after a wait and in a batch", async (t) => {
      const options = { codec: { encode: serialize, decode: deserialize } };
      const [cache, other] = [await open(t, options), await open(t, options)];
      const row = { id: 2n ** 63n, bytes: Buffer.from([0xff, 0]) };
      const load = await holdLoad(cache, "a");
      const waiting = other.getOrLoad("a", unexpected);
      await eventually("it waited", info("blocked_clients", 1));
      load.finish(row);
      assert.deepEqual([await load.read, await waiting], [row, row]);
      assert.deepEqual(await other.getOrLoadMany(["a", "b"], () => new Map()), [row, null]);
    });

    test("callers that share a load each get their own copy, as JSON has it", async (t) => {
      const cache = await open(t);
      const read = () => cache.getOrLoad("a", () => ({ at: new Date(0) }));
      const [first, second] = await Promise.all([read(), read()]);
      assert.notEqual(first, second);
      assert.deepEqual([first, second], Array(2).fill({ at: "1970-01-01T00:00:00.000Z" }));
    });

    test("JSON with an integer that would be rounded is an error", async (t) => {
      const cache = await open(t);
      for (let offset = 0; offset < 34; offset++) {
        await server.admin.set("a", `${" ".repeat(offset)}9007199254740993`);
        await assert.rejects(cache.getOrLoad("a", unexpected), /9007199254740993/);
      }
      const exact = ['"9007199254740993', Number.MAX_SAFE_INTEGER, 0.1 + 0.2, 1e20];
      assert.deepEqual(await cache.getOrLoad("b", () => exact), exact);
    });

    test("a noStale read doesn't share a stale answer", async (t) => {
      const cache = await open(t);
      await cache.getOrLoad("a", () => "old");
      await cache.invalidate("a", { stale: 60_000 });
      const read = (noStale: boolean) => cache.getOrLoad("a", () => "new", { noStale });
      await server.admin.call("CACHE.LOCKGET", "a", "LEASE", 1000);
      const rows = await Promise.all([read(false), read(false), read(true)]);
      assert.equal(rows[2], "new");
    });

    test("a cancelled load gives up its lease, and fails no other caller", async (t) => {
      const cache = await open(t, { lease: 600_000 });
      const controller = new AbortController();
      const load = await holdLoad(cache, "a", controller.signal);
      const other = cache.getOrLoad("a", () => "row");
      controller.abort();
      await assert.rejects(load.read, { name: "AbortError" });
      assert.equal(await other, "row");
    });

    test("a cancelled wait passes on the lease that it is then given", async (t) => {
      const cache = await open(t, { lease: 600_000 });
      const controller = new AbortController();
      await server.admin.call("CACHE.LOCKGET", "a", "LEASE", 600_000);
      const waiting = cache.getOrLoad("a", unexpected, { signal: controller.signal });
      await eventually("it waited", info("blocked_clients", 1));
      controller.abort();
      await assert.rejects(waiting, { name: "AbortError" });
      await server.admin.call("CACHE.INVALIDATE", "a");
      assert.equal(await (await open(t)).getOrLoad("a", () => "row"), "row");
    });

    test("a caller behind a slow load in its own process gives up after its wait", async (t) => {
      const cache = await open(t);
      const load = await holdLoad(cache, "a");
      await assert.rejects(cache.getOrLoad("a", unexpected, { wait: 100 }), BusyError);
      load.finish("row");
      assert.equal(await load.read, "row");
    });

    test("a lease that comes after the timeout is given back", async (t) => {
      const errors: Error[] = [];
      const onError = (error: Error) => errors.push(error);
      const cache = await open(t, { timeout: 100, lease: 600_000, onError });
      await server.admin.call("CLIENT", "PAUSE", 600_000, "WRITE");
      const row = await cache.getOrLoad("a", () => "row");
      await server.admin.call("CLIENT", "UNPAUSE");
      assert.equal(row, "row");
      assert.match(String(errors[0]), /did not answer/);
      assert.equal(await (await open(t)).getOrLoad("a", () => "next"), "next");
    });

    test("a transaction reads its own writes, and caches none of them", async (t) => {
      const cache = await open(t);
      await cache.getOrLoad("a", () => "old");
      await cache.write({}, async () => {
        assert.equal(await cache.getOrLoad("a", () => "mine"), "mine");
        assert.deepEqual(await cache.getOrLoadMany(["b"], () => new Map([["b", 1]])), [1]);
      });
      assert.equal(await cache.getOrLoad("a", unexpected), "old");
      assert.equal(await server.admin.exists("b"), 0);
    });

    test("a read in a transaction gives what a hit would", async (t) => {
      const cache = await open(t);
      const rows = await cache.write({}, async () => [
        await cache.getOrLoad("a", () => new Date(0)),
        ...(await cache.getOrLoadMany(["a", "b"], () => new Map([["a", new Date(0)]]))),
      ]);
      assert.deepEqual(rows, ["1970-01-01T00:00:00.000Z", "1970-01-01T00:00:00.000Z", null]);
    });

    test("a tag that is repeated counts once towards the limit", async (t) => {
      const cache = await open(t);
      await cache.getOrLoad("a", () => "old", { tags: Array<string>(65).fill("t") });
      await cache.purge("t");
      assert.equal(await cache.getOrLoad("a", () => "new"), "new");
    });

    test("a write inside another invalidates again after the outer commit", async (t) => {
      const [cache, other] = [await open(t), await open(t)];
      await cache.write({}, async () => {
        await cache.write({ keys: ["a"] }, () => undefined);
        await other.getOrLoad("a", () => "old");
      });
      assert.equal(await other.getOrLoad("a", () => "new"), "new");
    });

    test("a guard is asked only about keys with its prefix", async (t) => {
      const cache = await open(t, { guard: { name: "ids", keyPrefix: "user:" } });
      await server.admin.call("CONFIG", "SET", "cacheguard.guard-probes-per-second", 0);
      await server.admin.call("GUARD.ADD", "ids", "1");
      await server.admin.call("GUARD.ARM", "ids");
      const keys = ["user:1", "user:2", "page:2", "guard", "user:1"];
      const rows = await cache.getOrLoadMany(keys, (keys) => new Map(keys.map((key) => [key, 1])));
      assert.deepEqual(rows, [1, null, 1, 1, 1]);
    });

    test("bad input is an error, and leaves no lease", async (t) => {
      const cache = await open(t, { lease: 600_000 });
      const bad = (value: unknown) => value as never;
      const cases: [() => Promise<unknown>, RegExp][] = [
        [() => cache.getOrLoad(bad(undefined), unexpected), /expected a string/],
        [() => cache.getOrLoad("a", () => 1, { ttl: -1 }), /PX/],
        [() => cache.getOrLoad("a", () => 1, { wait: NaN }), /wait must be/],
        [() => cache.getOrLoad("a", () => 1, { tags: bad("tag") }), /tags must be/],
        [() => cache.getOrLoad("a", () => unexpected), /function can't be cached/],
        [() => cache.getOrLoadMany(["a"], () => bad(new Map([[1, "row"]]))), /Map from the keys/],
        [() => cache.write({ keys: bad("a") }, unexpected), /keys must be/],
      ];
      for (const [call, message] of cases) await assert.rejects(call, message);
      assert.equal(await cache.getOrLoad("a", () => "row"), "row");
    });

    test("a cancelled wait for a lock leaves the queue, and a lost lock is an error", async (t) => {
      const cache = await open(t);
      const controller = new AbortController();
      const held = cache.withLock("lock", async () => {
        const options = { wait: 600_000, signal: controller.signal };
        const waiting = cache.withLock("lock", unexpected, options);
        await eventually("it waited", info("blocked_clients", 1));
        controller.abort();
        await assert.rejects(waiting, { name: "AbortError" });
        await eventually("it left", info("blocked_clients", 0));
        await server.admin.del("lock");
      });
      await assert.rejects(held, LockLostError);
    });
  });
}

test("in an outage, a loader can read a key that another caller is queued to load", async () => {
  const neverConnected = createClient({ url: server.url });
  const cache = new Cache(neverConnected, { fallbackLoads: 1, onError: () => undefined });
  const inner = () => cache.getOrLoad("inner", () => "row");
  const outer = cache.getOrLoad("outer", inner);
  assert.deepEqual(await Promise.all([outer, inner()]), ["row", "row"]);
});

test("a number past 2^53 is exact, or an error that says what to set", async (t) => {
  const [plain, exact] = [new Redis(server.url), new Redis(server.url, { stringNumbers: true })];
  const pool = createClientPool({ url: server.url });
  await pool.connect();
  t.after(() => [plain.disconnect(), exact.disconnect(), pool.destroy()]);
  await server.admin.call("SEQ.CREATE", "big", "START", "9007199254740993");
  assert.equal(await new Cache(exact).next("big"), "9007199254740993");
  await assert.rejects(new Cache(plain).next("big"), /stringNumbers/);
  assert.equal(await new Cache(pool).next("big"), "9007199254740995");
});
