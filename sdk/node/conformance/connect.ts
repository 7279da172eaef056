// Opens either client on loopback, with its own defaults.

import type { RedisClient } from "cacheguard";

export interface Target {
  mode: "single" | "cluster" | "sentinel";
  ports: number[];
  resp: 2 | 3;
  decode: boolean;
}

export interface Opened {
  redis: RedisClient;
  close(): unknown;
}

const host = "127.0.0.1";
const ignore = () => undefined;

async function ioredis({ mode, ports, resp: protocol }: Target): Promise<Opened> {
  const { Cluster, Redis } = await import("ioredis");
  const nodes = ports.map((port) => ({ host, port }));
  const where = mode === "sentinel" ? { sentinels: nodes, name: "main" } : nodes[0];
  const redis =
    mode === "cluster"
      ? new Cluster(nodes, { redisOptions: { protocol } })
      : new Redis({ ...where, protocol });
  redis.on("error", ignore);
  await redis.ping();
  return { redis, close: () => redis.disconnect() };
}

async function nodeRedis({ mode, ports, resp: RESP, decode }: Target): Promise<Opened> {
  const { createClient, createCluster, createSentinel, RESP_TYPES } = await import("redis");
  const nodes = ports.map((port) => ({ host, port }));
  const typeMapping = decode ? {} : { [RESP_TYPES.BLOB_STRING]: Buffer };
  const options = { RESP, commandOptions: { typeMapping } };
  const redis = {
    single: () => createClient({ ...options, socket: nodes[0] }),
    cluster: () => createCluster({ ...options, rootNodes: nodes.map((socket) => ({ socket })) }),
    sentinel: () => createSentinel({ ...options, name: "main", sentinelRootNodes: nodes }),
  }[mode]();
  redis.on("error", ignore);
  await redis.connect();
  return { redis, close: () => redis.destroy() };
}

export const clients: Record<string, (target: Target) => Promise<Opened>> = {
  ioredis,
  "node-redis": nodeRedis,
};
