// Packs the package, installs it outside the checkout, and type-checks and runs programs there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { type Server, startServer } from "./server.js";

const source = join(__dirname, "../..");
const project = mkdtempSync(join(tmpdir(), "cacheguard-"));
const read = (...path: string[]) => readFileSync(join(...path), "utf8");
let server: Server;

function run(program: string, ...args: string[]): string {
  const env = { ...process.env, REDIS_URL: server.url };
  return execFileSync(program, args, { cwd: project, env, encoding: "utf8", timeout: 240_000 });
}

function snippets(language: string): string {
  const blocks = read(source, "README.md").matchAll(/^```(\w+)\n(.*?)^```/gms);
  return [...blocks].flatMap(([, kind, code]) => (kind === language ? code : [])).join("\n");
}

before(async () => {
  server = await startServer();
  cpSync(join(source, "test/application"), project, { recursive: true });
  const page = read(project, "page.mts").replace("// SNIPPETS", () => snippets("ts"));
  writeFileSync(join(project, "page.mts"), page);
  writeFileSync(join(project, "package.json"), "{}");
  // The page builds in a checkout. A copy keeps that from pulling files from under other tests.
  const copy = { recursive: true, verbatimSymlinks: true, preserveTimestamps: true };
  cpSync(source, join(project, "cacheguard/sdk/node"), copy);
  cpSync(join(source, "../../scripts"), join(project, "cacheguard/scripts"), copy);
  run("sh", "-ec", snippets("sh"));
  rmSync(join(project, "cacheguard"), { recursive: true });
  const tools = ["ioredis", "redis", "typescript", "@types/node"].map((name) => {
    const manifest = read(source, "node_modules", name, "package.json");
    return `${name}@${(JSON.parse(manifest) as { version: string }).version}`;
  });
  run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", ...tools);
  const options = ["--strict", "--module", "node16", "--target", "es2023", "--types", "node"];
  run("node_modules/.bin/tsc", ...options, "page.mts", "exit.cts");
});

after(() => {
  server.stop();
  rmSync(project, { recursive: true });
});

test("the page's snippets run as ESM", async () => {
  await server.admin.call("SEQ.CREATE", "orders");
  run("node", "page.mjs");
  assert.equal(await server.admin.call("GUARD.EXISTS", "user-ids", "44"), 1);
});

for (const client of ["ioredis", "node-redis"]) {
  test(`a CommonJS program reads, and exits once it has closed ${client}`, () => {
    assert.equal(run("node", "exit.cjs", client), "closed\n");
  });
}
