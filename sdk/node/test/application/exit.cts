// Closes its client with a load, a wait and a lock under way. The process must then end by itself.

import assert from "node:assert/strict";
import { Cache, InvalidationError } from "cacheguard";
import { Redis } from "ioredis";
import { createClient } from "redis";

async function main(url: string): Promise<void> {
  const redis =
    process.argv[2] === "ioredis" ? new Redis(url) : await createClient({ url }).connect();
  const open = () => new Cache(redis, { prefix: `${process.pid}:`, wait: 600_000 });
  const [cache, other] = [open(), open()];
  assert.equal(await cache.getOrLoad("read", () => "row"), "row");
  assert.equal(await other.getOrLoad("read", () => "not cached"), "row");

  const forever = () => new Promise<never>(() => undefined);
  for (const user of [cache, other]) {
    user.getOrLoad("slow", forever).catch(() => undefined);
    user.withLock("lock", forever, { wait: 600_000 }).catch(() => undefined);
  }
  for (let tries = 0; !(await redis.info()).includes("blocked_clients:2"); tries++) {
    assert.ok(tries < 2000, "nobody waited");
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
  await redis.quit();
  await assert.rejects(cache.invalidate("read"), InvalidationError);
  console.log("closed");
}

void main(String(process.env.REDIS_URL));
