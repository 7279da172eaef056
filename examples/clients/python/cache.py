"""The cacheguard read and write recipe for redis-py."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from redis import Redis, RedisCluster

PATIENCE_SECONDS = 10
# Keep this below the client's socket timeout.
WAIT_MS = 2000

Read = tuple[bytes, bytes | None, int]


@dataclass(frozen=True)
class Cache:
    """The rows of one table, cached under `prefix + id` behind the filter `guard`."""

    redis: Redis | RedisCluster
    prefix: str
    guard: str

    def read(self, row_id: str, load: Callable[[], bytes | None]) -> bytes | None:
        """Return the row, or None if there is none. One caller at a time loads it."""
        key = self.prefix + row_id
        # A cluster keeps the guard in another slot than the key, so it is asked apart.
        on_cluster = isinstance(self.redis, RedisCluster)
        gate = () if on_cluster else ("GUARD", self.guard, row_id)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            reply: Read = self._call("CACHE.LOCKGET", key, "WAIT", WAIT_MS, *gate)
            status, value, number = reply
            if status == b"busy":
                time.sleep(number / 1000)
            elif status == b"load" and on_cluster and self._is_blocked(row_id):
                self._call("CACHE.ABORT", key, number)
                return None
            elif status in (b"load", b"refresh"):
                return self._fill(key, number, load)
            else:  # hit and stale carry a value; absent and blocked don't
                return value
        raise TimeoutError(f"{key} is still being loaded")

    def write(self, row_id: str, commit: Callable[[], None]) -> None:
        """Commit a new or changed row, and drop what was cached of it."""
        self._call("GUARD.ADD", self.guard, row_id)
        try:
            commit()
        finally:  # a commit that reports an error may still have happened
            self._call("CACHE.INVALIDATE", self.prefix + row_id)
            # A rebuild since the first add may have missed the row.
            self._call("GUARD.ADD", self.guard, row_id)

    def _is_blocked(self, row_id: str) -> bool:
        verdict: bytes = self._call("GUARD.CHECK", self.guard, row_id)
        return verdict == b"blocked"

    def _fill(
        self, key: str, token: int, load: Callable[[], bytes | None]
    ) -> bytes | None:
        try:
            row = load()
        except BaseException:
            self._call("CACHE.ABORT", key, token)
            raise
        if row is None:
            self._call("CACHE.ABSENT", key, token)
        else:
            self._call("CACHE.FILL", key, token, row)
        return row

    def _call(self, *words: str | bytes | int) -> Any:
        return self.redis.execute_command(*words)  # type: ignore[no-untyped-call]
