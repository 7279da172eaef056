// Cluster hash slots, and the names of a guard's shards.

const SLOTS = 16_384;

/** The slot of a key: the CRC16 of its `{hash tag}`, or else of all of it. */
export function slotOf(key: string): number {
  const open = key.indexOf("{");
  const close = open < 0 ? -1 : key.indexOf("}", open);
  let crc = 0;
  for (const byte of Buffer.from(close > open + 1 ? key.slice(open + 1, close) : key)) {
    let x = (crc >> 8) ^ byte;
    x ^= x >> 4;
    crc = ((crc << 8) ^ (x << 12) ^ (x << 5) ^ x) & 0xffff;
  }
  return crc % SLOTS;
}

/** For each slot, the smallest decimal number that hashes to it. Filled in as far as needed. */
const shardNumbers = new Map<number, number>();
let nextNumber = 0;

/** The shard of a guard that shares the key's slot. */
export function shardOf(guard: string, key: string): string {
  if (guard.includes("{")) throw new TypeError(`a sharded guard's name can't contain "{"`);
  const slot = slotOf(key);
  for (; !shardNumbers.has(slot); nextNumber++) {
    const found = slotOf(String(nextNumber));
    if (!shardNumbers.has(found)) shardNumbers.set(found, nextNumber);
  }
  return `${guard}{${String(shardNumbers.get(slot))}}`;
}
