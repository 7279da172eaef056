// 500 callers in 4 processes miss one key. Times from the end of the load to the last reply, and
// prints `OURS_LOADS OURS_US PEER_LOADS PEER_US`.

import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { median } from "./common.js";
import type { Order, Report } from "./worker.js";

const PROCESSES = 4;
const CALLERS = 500;
const ROUNDS = 21;
const WARM_UP_ROUNDS = 10;

const workers = Array.from({ length: PROCESSES }, () =>
  fork(new URL("worker.js", import.meta.url)).on("exit", (code) => {
    if (code !== 0) throw new Error("a worker failed");
  }),
);
const reports = () =>
  Promise.all(workers.map(async (worker) => (await once(worker, "message"))[0] as Report));

async function round(variant: Order["variant"]): Promise<{ loads: number; us: number }> {
  const order: Order = { variant, key: `stampede:${randomUUID()}`, callers: CALLERS / PROCESSES };
  for (const worker of workers) worker.send(order);
  const all = await reports();
  const loads = all.flatMap((report) => report.loadedAtUs);
  const lastReply = Math.max(...all.map((report) => report.doneAtUs));
  return { loads: loads.length, us: lastReply - Math.min(...loads) };
}

await reports(); // Each says that it is connected.
const [ours, peer] = [[], []] as [Round[], Round[]];
type Round = Awaited<ReturnType<typeof round>>;
for (let i = 0; i < WARM_UP_ROUNDS + ROUNDS; i++) {
  ours.push(await round("ours"));
  peer.push(await round("peer"));
}
const medians = (rounds: Round[]) =>
  (["loads", "us"] as const).map((field) => median(rounds.slice(-ROUNDS).map((it) => it[field])));
console.log([ours, peer].flatMap(medians).join(" "));
for (const worker of workers) worker.disconnect();
