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

// Spelled out, since V8 then skips through the text several characters at a time.
const SIXTEEN_DIGITS = new RegExp("\\d".repeat(16));
const STRINGS_AND_NUMBERS = /"[^"\\]*(?:\\.[^"\\]*)*"|\d[\d.eE+-]*/g;

/** Refuses an integer that `JSON.parse` would round, such as a 64-bit id stored from Java. */
export function decodeJson(text: string): unknown {
  if (SIXTEEN_DIGITS.test(text)) {
    for (const [token] of text.matchAll(STRINGS_AND_NUMBERS)) {
      if (/^\d+$/.test(token) && String(Number(token)) !== token) {
        throw new RangeError(`the cached integer ${token} doesn't fit a number; use another codec`);
      }
    }
  }
  return JSON.parse(text);
}
