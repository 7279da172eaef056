"""Cached reads, safe writes, locks and sequences, on a Redis with the cacheguard module."""

from ._cache import AsyncCache, Cache
from ._errors import BusyError, CacheguardError, InvalidationError, LockLostError, OwnKeyError
from ._guard import Guard
from ._lock import Lock
from ._options import Codec

__all__ = [
    "AsyncCache",
    "BusyError",
    "Cache",
    "CacheguardError",
    "Codec",
    "Guard",
    "InvalidationError",
    "Lock",
    "LockLostError",
    "OwnKeyError",
]
