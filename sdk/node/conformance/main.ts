// Turns the lines of the conformance suite into calls of the library. See tests/languages/README.md.

import { createInterface } from "node:readline";
import { BusyError, Cache, type HeldLock } from "cacheguard";
import { clients, type Opened, type Target } from "./connect.js";

interface Open extends Target {
  prefix: string;
  lifetime_ms: number;
  absent_ms: number;
  stale_ms: number;
  lease_ms: number;
  wait_ms: number;
  guard: string;
  sharded: boolean;
  budget: number;
  max_loads: number;
}

interface Request extends Open {
  id: number;
  op: string;
  key: string;
  keys: string[];
  tag: string;
  tags: string[];
  ttl_ms: number;
}

interface Answer {
  answer: number;
  rows?: Record<string, unknown>;
  get?: string;
  error?: string;
}

const asked = new Map<number, (answer: Answer) => void>();
let asks = 0;
let opened: Opened | undefined;
let cache: Cache;

function print(line: object): void {
  process.stdout.write(`${JSON.stringify(line)}\n`);
}

async function ask(id: number, question: object = {}): Promise<Answer> {
  const answer = await new Promise<Answer>((resolve) => {
    asked.set(++asks, resolve);
    print({ id, ask: asks, ...question });
  });
  if (answer.error !== undefined) throw new Error(answer.error);
  return answer;
}

async function open(request: Open): Promise<void> {
  const connect = clients[process.argv[2] ?? ""];
  if (!connect) throw new Error("usage: run ioredis|node-redis");
  await opened?.close();
  opened = await connect(request);
  const { guard, sharded, budget } = request;
  cache = new Cache(opened.redis, {
    prefix: request.prefix,
    ttl: request.lifetime_ms,
    absentTtl: request.absent_ms,
    stale: request.stale_ms,
    lease: request.lease_ms,
    wait: request.wait_ms,
    guard: guard ? { name: guard, keyPrefix: "", sharded } : undefined,
    budget: budget ? { name: "db", limit: budget } : undefined,
    fallbackLoads: request.max_loads,
  });
}

function tagging({ tags }: Request) {
  const ofRow = (row: unknown) => (row as { tags?: string[] } | null)?.tags ?? [];
  return { tags: tags.length > 0 ? tags : ofRow };
}

function get(request: Request, key: string): Promise<unknown> {
  const load = async () => {
    const answer = await ask(request.id, { keys: [key] });
    return answer.get === undefined ? answer.rows?.[key] : get(request, answer.get);
  };
  return cache.getOrLoad(key, load, tagging(request));
}

function batch(request: Request): Promise<unknown> {
  const load = async (keys: string[]) =>
    new Map(Object.entries((await ask(request.id, { keys })).rows ?? {}));
  return cache.getOrLoadMany(request.keys, load, tagging(request));
}

async function lock({ id, key, ttl_ms: ttl, wait_ms: wait }: Request): Promise<boolean> {
  const work = async ({ fence, signal }: HeldLock) => {
    signal.addEventListener("abort", () => print({ id, lost: true }));
    await ask(id, { fence: String(fence) });
    return true;
  };
  return cache.withLock(key, work, { ttl, wait }).catch((error: unknown) => {
    if (error instanceof BusyError) return false;
    throw error;
  });
}

const ops: Record<string, (request: Request) => Promise<unknown>> = {
  open,
  batch,
  lock,
  get: (request) => get(request, request.key),
  write: ({ id, key, tags }) => cache.write({ keys: [key], tags }, () => ask(id)),
  invalidate: ({ key }) => cache.invalidate(key),
  purge: ({ tag }) => cache.purge(tag),
  next: ({ key }) => cache.next(key),
};

async function serve(request: Request): Promise<void> {
  try {
    const op = ops[request.op];
    if (!op) throw new Error(`unknown op ${request.op}`);
    print({ id: request.id, ok: (await op(request)) ?? null });
  } catch (error) {
    print({ id: request.id, error: (error as Error).message });
  }
}

createInterface({ input: process.stdin })
  .on("line", (line) => {
    const message = JSON.parse(line) as Request | Answer;
    if ("op" in message) return void serve(message);
    asked.get(message.answer)?.(message);
    asked.delete(message.answer);
  })
  .on("close", () => void opened?.close());
