// A real server with the module, on loopback.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";

export interface Server {
  port: number;
  url: string;
  /** The test's own connection. */
  admin: Redis;
  stop(): void;
}

export async function startServer(): Promise<Server> {
  const { CACHEGUARD_MODULE: module, REDIS_SERVER: program = "redis-server" } = process.env;
  if (!module) throw new Error("set CACHEGUARD_MODULE to the module's absolute path");
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  const args = [
    "--bind",
    "127.0.0.1",
    "--port",
    String(port),
    "--save",
    "",
    "--loadmodule",
    module,
  ];
  const cwd = mkdtempSync(join(tmpdir(), "cacheguard-"));
  const child = spawn(program, args, { cwd, stdio: "ignore" });
  child.on("exit", () => rmSync(cwd, { recursive: true }));
  const url = `redis://127.0.0.1:${port}`;
  const admin = new Redis(url).on("error", () => undefined);
  const stop = () => {
    admin.disconnect();
    child.kill();
  };
  await admin.ping().catch((error: unknown) => {
    stop();
    throw error;
  });
  return { port, url, admin, stop };
}

export async function eventually(what: string, holds: () => unknown): Promise<void> {
  for (let tries = 0; !(await holds()); tries++) {
    if (tries === 2000) throw new Error(`never happened: ${what}`);
    await sleep(10);
  }
}
