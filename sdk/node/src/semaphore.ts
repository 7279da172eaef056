import { Deadline } from "./time.js";

/** Hands out permits in order of arrival. */
export class Semaphore {
  readonly #waiters = new Set<() => void>();

  constructor(private free: number) {}

  /** False if no permit came free within `ms`. */
  async acquire(ms: number): Promise<boolean> {
    if (this.free > 0) {
      this.free--;
      return true;
    }
    return new Promise((resolve) => {
      const finish = (granted: boolean) => {
        this.#waiters.delete(grant);
        deadline.cancel();
        resolve(granted);
      };
      const grant = () => finish(true);
      const deadline = new Deadline(ms, () => finish(false));
      this.#waiters.add(grant);
    });
  }

  release(): void {
    const [grant] = this.#waiters;
    if (grant) grant();
    else this.free++;
  }
}
