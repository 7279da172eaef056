"""The options of a cache and of its calls. Durations are seconds."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypedDict

from ._guard import Guard

Tags = list[str] | tuple[str, ...] | set[str]


class Codec(Protocol):
    """Turns rows into bytes and back. The modules `pickle`, `orjson` and `msgpack` all fit."""

    def dumps(self, row: Any, /) -> bytes: ...
    def loads(self, data: bytes, /) -> Any: ...


class Json:
    """Plain JSON, as the libraries for other languages read and write it."""

    _encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    _decode = json.JSONDecoder().raw_decode

    def dumps(self, row: Any, /) -> bytes:
        # A lone surrogate has no UTF-8 form; this writes JSON's own escape for it.
        return self._encode(row).encode(errors="backslashreplace")

    def loads(self, data: bytes, /) -> Any:
        # json.loads without its scans for the encoding and for spaces, which every hit would pay.
        text = data.strip().decode()
        row, end = self._decode(text)
        return row if end == len(text) else json.loads(text)  # which says what is wrong


class EntryOptions(TypedDict, total=False):
    """How entries are loaded, and how long they live."""

    ttl: float | None
    absent_ttl: float | None
    stale: float | None
    budget: tuple[str, int] | None
    wait: float


class ReadOptions(EntryOptions, total=False):
    """Given to the cache, or to one read."""

    tags: Tags | Callable[[Any], Iterable[str]]
    guard: Guard | None


class WriteOptions(TypedDict, total=False):
    """Given to one write or invalidation."""

    tags: Tags
    guard: Guard | None
    stale: float | None
    settle: float | None


class LockOptions(TypedDict, total=False):
    """Given to one lock."""

    ttl: float
    wait: float
    shared: bool
    permits: int
    on_lost: Callable[[], object]


def check(options: Any, kind: Any) -> None:
    """Refuse what a type checker would, since a misspelt option must not be ignored."""
    if unknown := options.keys() - kind.__optional_keys__:
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    if isinstance(options.get("tags"), str):
        raise TypeError("tags must be a list of strings, not one string")
    for name in options.keys() & {"ttl", "absent_ttl", "stale", "settle", "wait"}:
        seconds, may_be_zero = options[name], not name.endswith("ttl")
        if seconds is not None and not (0 < seconds < math.inf or (may_be_zero and seconds == 0)):
            raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")


def millis(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def duration(word: str, seconds: float | None) -> tuple[str | int, ...]:
    """The arguments of an optional duration."""
    return (word, millis(seconds)) if seconds else ()
