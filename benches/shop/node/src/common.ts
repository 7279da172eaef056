export const product = {
  id: 42,
  slug: "blue-kettle",
  name: "Blue kettle",
  category_id: 7,
  price: 2499,
};

export function redisUrl(): string {
  const url = process.env.REDIS_URL;
  if (!url) throw new Error("set REDIS_URL");
  return url;
}

export function median(samples: number[]): number {
  return Math.round(samples.toSorted((a, b) => a - b)[samples.length >> 1] ?? NaN);
}
