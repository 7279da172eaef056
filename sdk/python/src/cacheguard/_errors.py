"""What the library raises and logs. Errors of redis-py and of loaders pass through."""

import logging

log = logging.getLogger("cacheguard")


class CacheguardError(Exception):
    """The base of this library's errors."""


class BusyError(CacheguardError, TimeoutError):
    """Others were loading the key, or holding the lock, for all of `wait`."""


class OwnKeyError(CacheguardError):
    """A loader read its own key, directly or through other loaders."""


class InvalidationError(CacheguardError):
    """Redis wasn't told of a write. The database's transaction is unaffected."""


class LockLostError(CacheguardError):
    """A lock ended before its block did, so someone else may have held it meanwhile."""
