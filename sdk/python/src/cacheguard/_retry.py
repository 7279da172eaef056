"""Keeps the client's retries from delaying the library's commands, and only those.

By default `Redis(host=...)` tries a command 11 times, for 5 s each. The database is a better
answer to a dead server than a minute's wait, and redis-py has no setting for a single call.
"""

import copy
import functools
from contextvars import ContextVar
from typing import Any

import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff

is_library_call = ContextVar("is_library_call", default=False)


def exempt_library_calls(client: Any) -> None:
    retry = client.get_retry()
    if type(retry) in (redis.retry.Retry, redis.asyncio.retry.Retry) and retry.get_retries():
        retry = copy.copy(retry)
        retry.__class__ = _exempting(retry.__class__)
        client.set_retry(retry)


@functools.cache
def _exempting(base: Any) -> type:
    once = base(NoBackoff(), 1, (redis.ConnectionError,))  # for a socket that was closed when idle

    def call_with_retry(self: Any, *args: Any, **kwargs: Any) -> Any:
        return base.call_with_retry(once if is_library_call.get() else self, *args, **kwargs)

    async def await_with_retry(self: Any, *args: Any, **kwargs: Any) -> Any:
        return await call_with_retry(self, *args, **kwargs)

    # An asyncio client discards a method that isn't declared async.
    method = call_with_retry if base is redis.retry.Retry else await_with_retry
    return type(base.__name__, (base,), {"__slots__": (), "call_with_retry": method})
