/** A row as it is stored. */
export type Encoded = string | Buffer;

/** Turns rows into bytes and back. */
export interface Codec {
  encode(row: unknown): string | Buffer;
  decode(bytes: Buffer): unknown;
}

export function encodeJson(row: unknown): string {
  const text = JSON.stringify(row) as string | undefined;
  if (text === undefined) throw new TypeError(`a ${typeof row} can't be cached as JSON`);
  return text;
}

/** Every integer with fewer digits is exact. */
const UNSAFE_DIGITS = 16;
const STRINGS_AND_NUMBERS = /"[^"\\]*(?:\\.[^"\\]*)*"|\d[\d.eE+-]*/g;

/** Refuses an integer that `JSON.parse` would round, such as a 64-bit id stored from Java. */
export function decodeJson(text: string): unknown {
  if (hasLongNumber(text)) {
    for (const [token] of text.matchAll(STRINGS_AND_NUMBERS)) {
      if (/^\d+$/.test(token) && String(Number(token)) !== token) {
        throw new RangeError(`the cached integer ${token} doesn't fit a number; use another codec`);
      }
    }
  }
  return JSON.parse(text);
}

/** Looks back from every 16th character, which costs a hit less than a regular expression. */
function hasLongNumber(text: string): boolean {
  for (let start = 0, at = UNSAFE_DIGITS - 1; at < text.length;) {
    const code = text.charCodeAt(at);
    if (code < 48 || code > 57) {
      start = at + 1;
      at += UNSAFE_DIGITS;
    } else if (at-- === start) {
      return true;
    }
  }
  return false;
}
