/** `wait` ran out: others were still loading the key, or holding the lock. */
export class BusyError extends Error {
  override name = "BusyError";
}

/** The lock ended before its holder was done, so someone else may have had it meanwhile. */
export class LockLostError extends Error {
  override name = "LockLostError";
}

/** Redis was not told of a change, so it may serve the old rows. */
export class InvalidationError extends Error {
  override name = "InvalidationError";
  /** From `write`: what the transaction returned. It has committed; don't run it again. */
  result?: unknown;
}

/** Redis is out of reach or full. A read never fails with this: it goes to the database. */
export class OutageError extends Error {
  override name = "OutageError";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message || error.name : String(error);
}

/** An error that says what failed, and why. */
export function failure(what: string, cause: unknown): Error {
  return new Error(`${what}: ${messageOf(cause)}`, { cause });
}

/** Quotes a key, so that it can't forge a line of a log. */
export function quote(key: string | undefined): string {
  return JSON.stringify(key);
}
