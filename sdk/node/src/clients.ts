// One interface over ioredis and node-redis. Neither is imported: the application brings its own.

import type { Socket } from "node:net";
import type { Encoded } from "./codec.js";
import { slotOf } from "./slot.js";

/** A client of ioredis (`Redis`, `Cluster`) or node-redis (single, pool, cluster, Sentinel). */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

export type Command = [name: string, ...args: Encoded[]];

/** Sends a command to the primary that has `key`. With `binary`, the reply's strings are buffers. */
export type Send = (key: string, command: Command, binary?: boolean) => Promise<unknown>;

/** An extra connection to one node. It never reconnects, and doesn't keep the process alive. */
export interface Dedicated {
  connect(): Promise<unknown>;
  send: Send;
  close(): void;
}

export interface Client {
  keyPrefix: string;
  isCluster: boolean;
  send: Send;
  isClosed(): boolean;
  /** Names the node that has `key` now. */
  address(key: string): string;
  dedicated(key: string): Promise<Dedicated>;
}

export function adapt(redis: RedisClient): Client {
  if (typeof (redis as Partial<RedisClient> | undefined)?.sendCommand !== "function") {
    throw new TypeError("expected a client of ioredis or node-redis");
  }
  return "callBuffer" in redis ? ioredis(redis as IoRedis) : nodeRedis(redis as NodeRedis);
}

const ignore = () => undefined;

interface IoRedis {
  options: { keyPrefix?: string; host?: string; port?: number };
  isCluster?: boolean;
  status: string;
  stream?: Socket;
  commandQueue?: { length: number };
  condition?: { select: number };
  slots: (string[] | undefined)[];
  nodes(): IoRedis[];
  call(this: unknown, ...command: Command): Promise<unknown>;
  callBuffer(this: unknown, ...command: Command): Promise<unknown>;
  sendCommand(command: object): unknown;
  duplicate(options: object): IoRedis;
  on(event: string, listener: () => unknown): unknown;
  connect(): Promise<unknown>;
  disconnect(): void;
}

function ioredis(redis: IoRedis): Client {
  const isCluster = redis.isCluster === true;
  // ioredis knows only built-in commands' keys, and would pick a node at random. So `call` gets a
  // stand-in for the client, which names the key of the command that `call` has built. That also
  // skips auto-pipelining, which has the same fault.
  const routedBy = (key: string) => ({
    options: {},
    sendCommand: (command: object) =>
      redis.sendCommand(isCluster ? Object.assign(command, { getKeys: () => [key] }) : command),
  });
  const address = (key: string) =>
    isCluster
      ? String(redis.slots[slotOf(key)]?.[0])
      : [redis.stream?.remoteAddress, redis.stream?.remotePort, redis.condition?.select].join();
  const nodeAt = (at: string) =>
    redis.nodes().find(({ options }) => [options.host, options.port].join(":") === at);
  return {
    keyPrefix: redis.options.keyPrefix ?? "",
    isCluster,
    address,
    isClosed: () => redis.status === "end",
    send(key, command, binary) {
      // Commands that callers send in one tick share a system call.
      const { stream } = redis;
      if (redis.commandQueue?.length && stream?.writableCorked === 0) {
        stream.cork();
        process.nextTick(() => stream.uncork());
      }
      return redis[binary ? "callBuffer" : "call"].apply(routedBy(key), command);
    },
    dedicated(key) {
      const node = isCluster ? nodeAt(address(key)) : redis;
      if (!node) return Promise.reject(new Error("the key's node is not known"));
      const copy = node.duplicate({
        ...(node.condition && { db: node.condition.select }),
        lazyConnect: true,
        retryStrategy: null,
        sentinelRetryStrategy: null,
        failoverDetector: false,
        enableReadyCheck: false,
        commandTimeout: undefined,
        socketTimeout: undefined,
        disconnectTimeout: 0,
      });
      copy.on("error", ignore);
      copy.on("connect", () => copy.stream?.unref());
      return Promise.resolve({
        connect: () => copy.connect(),
        send: ioredis(copy).send,
        close: () => copy.disconnect(),
      });
    },
  };
}

interface NodeRedis {
  _keyPrefix?: string;
  options?: { socket?: object };
  isOpen: boolean;
  sendCommand(...args: unknown[]): Promise<unknown>;
  duplicate(options: object): NodeRedis;
  on(event: string, listener: () => unknown): unknown;
  connect(): Promise<unknown>;
  withTypeMapping(mapping: object): NodeRedis;
  unref(): void;
  destroy(): void;
  // Of a cluster.
  slots: ({ master: { address: string } } | undefined)[];
  nodeClient?: (node: unknown) => Promise<NodeRedis>;
  // Of a Sentinel client.
  getMasterNode?: () => object | undefined;
  _execute(isReadonly: boolean, use: (node: NodeRedis) => unknown): Promise<NodeRedis>;
  // Of a pool.
  execute?: (use: (node: NodeRedis) => unknown) => Promise<NodeRedis>;
}

// By RESP type: integers (":") come as text, so that none is rounded; "$" is a bulk string.
const AS_TEXT = { typeMapping: { [":".charCodeAt(0)]: String } };
const AS_BYTES = { typeMapping: { ...AS_TEXT.typeMapping, ["$".charCodeAt(0)]: Buffer } };

function nodeRedis(redis: NodeRedis): Client {
  const isCluster = redis.nodeClient !== undefined;
  const isSentinel = redis.getMasterNode !== undefined;
  // Options for each command would double what a hit costs. Version 5 ignores this, though, so
  // any string in a reply may be a buffer, and any integer a number.
  const text = redis.withTypeMapping(AS_TEXT.typeMapping);
  const primary = (key: string) => redis.slots[slotOf(key)]?.master;
  const nodeOf = (key: string) =>
    redis.nodeClient?.(primary(key)) ??
    (isSentinel ? redis._execute(false, (node) => node) : redis.execute?.((node) => node)) ??
    redis;
  return {
    keyPrefix: String(redis._keyPrefix ?? ""),
    isCluster,
    address: (key) => JSON.stringify(isCluster ? primary(key)?.address : redis.getMasterNode?.()),
    isClosed: () => !redis.isOpen,
    send(key, command, binary) {
      const options = binary ? AS_BYTES : undefined;
      if (isCluster) return text.sendCommand(key, false, command, options);
      if (isSentinel) return text.sendCommand(false, command, options);
      return text.sendCommand(command, options);
    },
    async dedicated(key) {
      const node = await nodeOf(key);
      // A copy doesn't inherit a database that was chosen with `select`.
      const info = isCluster ? "" : await node.sendCommand(["CLIENT", "INFO"], AS_TEXT);
      const db = / db=(\d+)/.exec(String(info))?.[1] ?? "0";
      const copy = node.duplicate({
        socket: { ...node.options?.socket, reconnectStrategy: false, socketTimeout: undefined },
        commandOptions: { timeout: 0 },
        clientSideCache: undefined,
        pingInterval: undefined,
      });
      copy.on("error", ignore);
      copy.unref();
      return {
        async connect() {
          await copy.connect();
          if (!isCluster) await copy.sendCommand(["SELECT", db]);
        },
        send: nodeRedis(copy).send,
        close: () => (copy.isOpen ? copy.destroy() : undefined),
      };
    },
  };
}
