// Single-flight within a process.
//
// A caller may use another's answer only if it was current at some time after that caller arrived,
// since the key may have been invalidated in between. Callers that come too late for one flight
// share the next.

import type { Encoded } from "./codec.js";
import { Deadline } from "./time.js";

let clock = 0;

/** Orders events in this process. Unlike two readings of the time, two of these never tie. */
export function logicalTime(): number {
  return ++clock;
}

export interface Answer {
  /** Null for "no such row". */
  value: Encoded | null;
  /** The answer reflects every invalidation before this logical time. */
  asOf: number;
  /** The options that decide which answers a read accepts. Only equal reads share one. */
  variant: string;
}

/** The callers that wait behind the one that is reading a key. */
export type Flight = ((answer?: Answer) => void)[];

export class Flights extends Map<string, Flight> {
  start(key: string): Flight {
    const flight: Flight = [];
    this.set(key, flight);
    return flight;
  }

  /** Waits for a flight's answer. Gives none if the flight fails, or after `ms`. */
  join(flight: Flight, ms: number): Promise<Answer | undefined> {
    return new Promise((resolve) => {
      const deadline = new Deadline(ms, () => resolve(undefined));
      flight.push((answer) => {
        deadline.cancel();
        resolve(answer);
      });
    });
  }

  /** Without an answer, the waiting callers start over. */
  end(key: string, flight = this.get(key), answer?: Answer): void {
    if (this.get(key) === flight) this.delete(key);
    if (flight?.length) for (const wake of flight.splice(0)) wake(answer);
  }
}
