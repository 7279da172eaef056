"""Names a guard, and finds a cache key's item and shard in it."""

import functools
from collections.abc import Callable

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot


class Guard:
    """The filter of the rows that exist, which keeps reads of other ids from the database.

    `key` says where a cache key has the row's item: a pattern such as "user:{}", or a function
    from the key to the item. A `sharded` guard has a filter in each cluster slot.
    """

    def __init__(self, name: str, key: str | Callable[[str], str], *, sharded: bool = False):
        self.name = name
        self.sharded = sharded
        self.item = key if callable(key) else _matcher(key)

    def filter(self, prefix: str, key: str) -> str:
        """The Redis key of the filter that guards a cache key."""
        if not self.sharded:
            return prefix + self.name
        return _shard(prefix + self.name, key_slot((prefix + key).encode()))

    def filters(self, prefix: str) -> list[str]:
        """The Redis keys of all its filters."""
        if not self.sharded:
            return [prefix + self.name]
        return [_shard(prefix + self.name, slot) for slot in range(REDIS_CLUSTER_HASH_SLOTS)]


def _matcher(pattern: str) -> Callable[[str], str]:
    before, found, after = pattern.partition("{}")
    if not found:
        raise ValueError(f"a guard's key pattern needs {{}} where the item goes: {pattern!r}")
    start, end = len(before), -len(after) or None

    def item(key: str) -> str:
        # Guessing an item would block a real row.
        if not key.startswith(before) or not key.endswith(after):
            raise ValueError(f"the key {key!r} doesn't match its guard's pattern {pattern!r}")
        return key[start:end]

    return item


def _shard(name: str, slot: int) -> str:
    if "{" in name:
        raise ValueError(f"a sharded guard's name and prefix can't contain '{{': {name!r}")
    return f"{name}{{{_hash_tags()[slot]}}}"


@functools.cache
def _hash_tags() -> dict[int, int]:
    """For each slot, the smallest decimal number that hashes to it. All are below 110,000."""
    return {key_slot(b"%d" % number): number for number in reversed(range(110_000))}
