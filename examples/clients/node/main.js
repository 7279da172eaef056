// A directory of files stands in for a table.

import { readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Cluster, Redis } from "ioredis";
import { Cache } from "./cache.js";

const TABLE = process.env.USERS_DIR ?? ".";

/** @param {string} id */
async function selectUser(id) {
  console.error("loading", id);
  try {
    return await readFile(join(TABLE, id), "utf8");
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code === "ENOENT") return null;
    throw error;
  }
}

/**
 * @param {string} id
 * @param {string} name
 */
async function saveUser(id, name) {
  const draft = join(TABLE, `${id}.${process.pid}`);
  await writeFile(draft, name);
  await rename(draft, join(TABLE, id));
}

function connect() {
  const host = process.env.REDIS_HOST ?? "127.0.0.1";
  const port = Number(process.env.REDIS_PORT ?? 6379);
  const keyPrefix = "app:";
  return process.env.REDIS_CLUSTER
    ? new Cluster([{ host, port }], { keyPrefix })
    : new Redis({ host, port, keyPrefix });
}

const [action, id = "", name] = process.argv.slice(2);
const isId = /^\d+$/.test(id);
const redis = connect();
const users = new Cache(redis, "user:", "users");
try {
  if (action === "get" && isId) {
    console.log((await users.read(id, () => selectUser(id))) ?? "not found");
  } else if (action === "put" && isId && name !== undefined) {
    await users.write(id, () => saveUser(id, name));
  } else {
    console.error("Usage: main.js get ID | put ID NAME");
    process.exitCode = 1;
  }
} finally {
  redis.disconnect();
}
