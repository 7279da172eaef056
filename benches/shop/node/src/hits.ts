// Times a hit beside the client's own GET and JSON.parse. Prints `CALLERS OURS_NS PLAIN_NS`.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { Cache } from "cacheguard";
import { Redis } from "ioredis";
import { createClient } from "redis";
import { median, product, redisUrl } from "./common.js";

const ROUNDS = 25;
const WARM_UP_ROUNDS = 5;
const ROUND_MS = 100;
const TTL_MS = 600_000;

const client = process.argv[2] ?? "ioredis";
assert.ok(client === "ioredis" || client === "node-redis", `unknown client ${client}`);
const url = redisUrl();
const redis = client === "ioredis" ? new Redis(url) : await createClient({ url }).connect();
const cache = new Cache(redis, { ttl: TTL_MS });

// Each caller has a key of its own, so that the library can't share reads between them.
const run = randomUUID().slice(0, 8);
const keys = (kind: string) => Array.from({ length: 64 }, (_, index) => `${kind}:${run}:${index}`);
const [entries, strings] = [keys("entry"), keys("plain")];
for (const key of entries) await cache.getOrLoad(key, () => product);
for (const key of strings) await redis.set(key, JSON.stringify(product));

type Read = (key: string) => Promise<typeof product | null>;
const missed = () => assert.fail("a hit was expected");
const ours: Read = (key) => cache.getOrLoad<typeof product>(key, missed);
const plain: Read = async (key) => JSON.parse(String(await redis.get(key))) as typeof product;

/** Wall time per operation in nanoseconds, with one caller for each key. */
async function round(read: Read, keys: string[]): Promise<number> {
  const start = performance.now();
  let reads = 0;
  const caller = async (key: string) => {
    while (performance.now() - start < ROUND_MS) {
      for (let i = 0; i < 16; i++, reads++) assert.ok((await read(key))?.id === product.id);
    }
  };
  await Promise.all(keys.map(caller));
  return ((performance.now() - start) * 1e6) / reads;
}

for (const callers of [1, 64]) {
  const [oursNs, plainNs]: [number[], number[]] = [[], []];
  for (let i = 0; i < WARM_UP_ROUNDS + ROUNDS; i++) {
    oursNs.push(await round(ours, entries.slice(0, callers)));
    plainNs.push(await round(plain, strings.slice(0, callers)));
  }
  console.log([callers, ...[oursNs, plainNs].map((ns) => median(ns.slice(-ROUNDS)))].join(" "));
}
await redis.del([...entries, ...strings]);
await redis.quit();
