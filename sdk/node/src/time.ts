// Timers and cancellation. No timer here keeps the process alive.

import { setTimeout } from "node:timers/promises";

const TICK_MS = 50;
/** An array, since a `Set` that changes with every command keeps the garbage collector busy. */
const deadlines: Deadline[] = [];
let ticker: NodeJS.Timeout | undefined;

/**
 * A coarse timeout. It costs a hit less than `setTimeout`, and as it counts ticks, a stalled event
 * loop isn't taken for a silent server.
 */
export class Deadline {
  ticksLeft: number;
  index: number;

  constructor(
    ms: number,
    readonly expire: () => void,
  ) {
    this.ticksLeft = Math.ceil(ms / TICK_MS) + 1;
    this.index = deadlines.push(this) - 1;
    ticker ??= setInterval(tick, TICK_MS).unref();
  }

  /** False if it has expired already. */
  cancel(): boolean {
    if (deadlines[this.index] !== this) return false;
    const last = deadlines.pop() as Deadline;
    if (last !== this) deadlines[(last.index = this.index)] = last;
    return true;
  }
}

function tick(): void {
  if (deadlines.length === 0) {
    clearInterval(ticker);
    ticker = undefined;
  }
  for (const deadline of [...deadlines]) {
    if (--deadline.ticksLeft <= 0 && deadline.cancel()) deadline.expire();
  }
}

export function sleep(ms: number): Promise<void> {
  return setTimeout(ms, undefined, { ref: false });
}

/** Whole milliseconds until a moment of `performance.now()`; 0 once it has passed. */
export function msUntil(moment: number): number {
  return Math.max(0, Math.ceil(moment - performance.now()));
}

/** Rejects as soon as the signal aborts. The work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason as Error);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    void work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
