// One process of the stampede.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Cache } from "cacheguard";
import { Redis } from "ioredis";
import { Mutex } from "redis-semaphore";
import { product, redisUrl } from "./common.js";

export interface Order {
  variant: "ours" | "peer";
  key: string;
  callers: number;
}

/** Times are by the monotonic clock, which all processes share. */
export interface Report {
  loadedAtUs: number[];
  doneAtUs: number;
}

type Row = typeof product;
type Read = (key: string, load: () => Promise<Row>) => Promise<Row | null>;

const TTL_MS = 60_000;
const redis = new Redis(redisUrl());
const cache = new Cache(redis, { ttl: TTL_MS });
const flights = new Map<string, Promise<string>>();
const nowUs = () => Number(process.hrtime.bigint() / 1000n);

/** The peer: cache-aside behind redis-semaphore's mutex, which by default polls every 10 ms. */
async function readBehindMutex(key: string, load: () => Promise<Row>): Promise<string> {
  let text = await redis.get(key);
  if (text !== null) return text;
  const mutex = new Mutex(redis, key);
  await mutex.acquire();
  try {
    text = await redis.get(key);
    if (text === null) await redis.set(key, (text = JSON.stringify(await load())), "PX", TTL_MS);
    return text;
  } finally {
    await mutex.release();
  }
}

const variants: Record<Order["variant"], Read> = {
  ours: (key, load) => cache.getOrLoad(key, load),
  // A process's callers share one read, or all 500 would take the mutex in turn.
  async peer(key, load) {
    const flight =
      flights.get(key) ?? readBehindMutex(key, load).finally(() => flights.delete(key));
    flights.set(key, flight);
    return JSON.parse(await flight) as Row;
  },
};

async function stampede({ variant, key, callers }: Order): Promise<Report> {
  const loadedAtUs: number[] = [];
  const load = async () => {
    // Long enough for everyone to be waiting, and out of step with the polling.
    await sleep(50 + Math.random() * 10);
    loadedAtUs.push(nowUs());
    return product;
  };
  const rows = await Promise.all(
    Array.from({ length: callers }, () => variants[variant](key, load)),
  );
  const doneAtUs = nowUs();
  assert.ok(rows.every((row) => row?.id === product.id));
  return { loadedAtUs, doneAtUs };
}

process.on("message", (order: Order) => void stampede(order).then((it) => process.send?.(it)));
process.on("disconnect", () => redis.disconnect());
await redis.ping();
process.send?.({});
