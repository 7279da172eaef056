"""Times a hit through the library beside redis-py's own GET and json.loads, on REDIS_URL.

Prints `CALLERS OURS_NS PLAIN_NS`: the medians, over alternating rounds, of wall time per read.
Each caller is a thread with a key of its own, so that the library can't share their reads.
"""

import json
import os
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import redis

from cacheguard import Cache

ROW = {"id": 42, "slug": "product-42", "name": "Product 42", "category_id": 42, "price": 1000}
READS_PER_ROUND = 1280
SECONDS_PER_LINE = 6

client = redis.Redis.from_url(os.environ["REDIS_URL"])
cache = Cache(client, prefix="hits:ours:", ttl=600)


def never() -> object:
    raise AssertionError("a timed read missed")


def ours(key: str) -> object:
    return cache.get_or_load(key, never)


def plain(key: str) -> object:
    return json.loads(client.get("hits:plain:" + key) or b"")


def nanos_per_read(
    pool: ThreadPoolExecutor, keys: list[str], read: Callable[[str], object]
) -> float:
    start = threading.Barrier(len(keys))

    def caller(key: str) -> tuple[int, int]:
        start.wait()
        began = time.perf_counter_ns()
        for _ in range(READS_PER_ROUND // len(keys)):
            if read(key) != ROW:
                raise AssertionError("a read gave the wrong row")
        return began, time.perf_counter_ns()

    began, ended = zip(*pool.map(caller, keys), strict=True)
    return float(max(ended) - min(began)) / READS_PER_ROUND


def main() -> None:
    for callers in (1, 64):
        keys = [str(number) for number in range(callers)]
        cache.invalidate(*keys)
        for key in keys:
            cache.get_or_load(key, lambda: ROW)
            client.set("hits:plain:" + key, json.dumps(ROW, separators=(",", ":")), ex=600)
        rounds: dict[Callable[[str], object], list[float]] = {ours: [], plain: []}
        deadline = time.monotonic() + SECONDS_PER_LINE
        with ThreadPoolExecutor(callers) as pool:
            nanos_per_read(pool, keys, plain)  # opens the connections
            while not rounds[ours] or time.monotonic() < deadline:
                for read in (ours, plain) if len(rounds[ours]) % 2 else (plain, ours):
                    rounds[read].append(nanos_per_read(pool, keys, read))
        print(callers, *(round(statistics.median(rounds[read])) for read in (ours, plain)))


if __name__ == "__main__":
    main()
