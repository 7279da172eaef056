"""The public classes. Each method is a thin front for logic that both share."""

import contextlib
import functools
import inspect
import os
import re
import string
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar, Unpack, cast

import redis
import redis.asyncio

from ._connection import Command, Connection
from ._errors import InvalidationError, log
from ._guard import Guard
from ._lock import Lock
from ._options import Codec, Json, LockOptions, ReadOptions, WriteOptions, check, duration
from ._reader import Reader
from ._runtime import Tasks, Threads, run
from ._writer import OpenWrite, Writer, open_write

T = TypeVar("T")
Client = TypeVar("Client")
Function = TypeVar("Function", bound=Callable[..., Any])

_DEFAULTS = ReadOptions(
    ttl=None, absent_ttl=None, stale=None, tags=(), guard=None, budget=None, wait=10.0
)


class _Base(Generic[Client]):
    _runtime: ClassVar[type[Threads] | type[Tasks]]

    def __init__(
        self,
        client: Client,
        *,
        prefix: str = "",
        codec: Codec | None = None,
        lease: float | None = None,
        max_loads: int = 4,
        **options: Unpack[ReadOptions],
    ) -> None:
        is_async = isinstance(client, (redis.asyncio.Redis, redis.asyncio.RedisCluster))
        if is_async != self._runtime.is_async:
            raise TypeError(
                "Cache takes a client from redis, and AsyncCache one from redis.asyncio"
            )
        if (lease is not None and lease <= 0) or max_loads < 1:
            raise ValueError("lease and max_loads must be positive")
        check(options, ReadOptions)
        self.client = client
        self.prefix = prefix
        self._options = _DEFAULTS | options
        self._reader_settings = (prefix, codec or Json(), lease, max_loads)
        self._start()
        _caches.add(self)

    def _start(self) -> None:
        self._connection = Connection(self.client, self._runtime())
        self._reader = Reader(self._connection, *self._reader_settings)
        self._writer = Writer(self._connection)

    def cached(
        self, key: str | Callable[..., str], **options: Unpack[ReadOptions]
    ) -> Callable[[Function], Function]:
        """Make a function the loader of `key`: a format of its arguments, or a function of them."""
        merged = self._merge(options)

        def decorate(function: Function) -> Function:
            if inspect.iscoroutinefunction(function) != self._runtime.is_async:
                raise TypeError("Cache decorates plain functions, and AsyncCache async ones")
            name = key if callable(key) else _formatter(key, function)

            def get(*args: Any, **kwargs: Any) -> Any:
                loader = functools.partial(function, *args, **kwargs)
                return self._reader.get(name(*args, **kwargs), loader, merged)

            def call(*args: Any, **kwargs: Any) -> Any:
                return run(get(*args, **kwargs))

            async def call_async(*args: Any, **kwargs: Any) -> Any:
                return await get(*args, **kwargs)

            wrapper = call_async if self._runtime.is_async else call
            return cast(Function, functools.wraps(function)(wrapper))

        return decorate

    def _merge(self, options: ReadOptions) -> ReadOptions:
        if not options:
            return self._options
        check(options, ReadOptions)
        return self._options | options

    def _adds(self, keys: Iterable[str], guard: Guard | None) -> list[Command]:
        if not guard:
            return []
        return [("GUARD.ADD", guard.filter(self.prefix, key), guard.item(key)) for key in keys]

    async def _before_write(self, keys: tuple[str, ...], options: WriteOptions) -> None:
        check(options, WriteOptions)
        try:
            await self._writer.send(self._adds(keys, options.get("guard", self._options["guard"])))
        except InvalidationError as error:  # the site must go on taking writes
            log.warning("%s", error)

    async def _after_write(
        self, write: OpenWrite, keys: tuple[str, ...], options: WriteOptions
    ) -> None:
        # A rebuild of the guard during the transaction has neither the first add nor the row.
        guard = options.get("guard", self._options["guard"])
        write.end()
        own = functools.partial(self._invalidate, keys, options | {"guard": guard})
        in_order: list[Callable[[], Awaitable[None]]] = [*write.invalidations, own, *write.purges]

        async def send_all() -> None:
            async with contextlib.AsyncExitStack() as sends:  # runs them all, whichever fails
                for send in reversed(in_order):
                    sends.push_async_callback(send)

        await self._connection.runtime.shield(send_all())

    async def _invalidate(self, keys: tuple[str, ...], options: WriteOptions) -> None:
        check(options, WriteOptions)
        if write := open_write():  # until its commit, another reader may cache the old rows again
            untagged = options | {"tags": ()}
            write.invalidations.append(functools.partial(self._invalidate, keys, untagged))
            write.purges.append(functools.partial(self._invalidate, (), options))
        windows = duration("STALE", options.get("stale")) + duration(
            "SETTLE", options.get("settle")
        )
        commands = self._adds(keys, options.get("guard"))
        commands += [("CACHE.INVALIDATE", self.prefix + key, *windows) for key in keys]
        commands += [("CACHE.PURGE", self.prefix + t, *windows) for t in options.get("tags", ())]
        try:
            await self._connection.runtime.shield(self._writer.send(commands))
        finally:
            for key in keys:
                self._reader.forget(key)

    async def _next(self, sequence: str) -> str:
        deadline = time.monotonic() + self._options["wait"]
        while True:
            try:
                number = await self._connection.send(("SEQ.NEXT", self.prefix + sequence))
            except redis.ResponseError as error:
                if not str(error).startswith("RATELIMIT ") or time.monotonic() > deadline:
                    raise
                await self._connection.runtime.sleep(0.01)
            else:
                return number.decode() if isinstance(number, bytes) else str(number)


class Cache(_Base[redis.Redis | redis.RedisCluster]):
    """A cache on a redis-py client. Make one, and share it between threads."""

    _runtime = Threads

    def get_or_load(self, key: str, loader: Callable[[], T], **options: Unpack[ReadOptions]) -> T:
        """Return the key's row. On a miss, one caller anywhere runs the loader. None is no row."""
        row: T = run(self._reader.get(key, loader, self._merge(options)))
        return row

    def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, T]],
        **options: Unpack[ReadOptions],
    ) -> dict[str, T]:
        """Return the rows that exist, by key. The loader does so for the keys that missed."""
        return run(self._reader.get_many(keys, loader, self._merge(options)))

    @contextlib.contextmanager
    def write(self, *keys: str, **options: Unpack[WriteOptions]) -> Iterator[None]:
        """Surround a whole transaction, commit included, that inserts or changes these rows."""
        run(self._before_write(keys, options))
        write = OpenWrite()
        try:
            yield
        finally:  # a commit that reports an error may still have happened
            run(self._after_write(write, keys, options))

    def invalidate(self, *keys: str, **options: Unpack[WriteOptions]) -> None:
        """After a commit, drop these keys and every entry with one of `tags`."""
        run(self._invalidate(keys, options))

    @contextlib.contextmanager
    def lock(self, name: str, **options: Unpack[LockOptions]) -> Iterator[Lock]:
        """Hold a lock during a block. Raises `BusyError` before it, or `LockLostError` after."""
        lock, is_failing = Lock(self._connection, self.prefix + name, options), True
        run(lock._acquire())
        try:
            yield lock
            is_failing = False
        finally:
            run(lock._release(is_failing=is_failing))

    def next(self, sequence: str) -> str:
        """Take the next number of a sequence that SEQ.CREATE has made."""
        return run(self._next(sequence))


class AsyncCache(_Base[redis.asyncio.Redis | redis.asyncio.RedisCluster]):
    """`Cache` for asyncio. Like its client, it belongs to one event loop."""

    _runtime = Tasks

    async def get_or_load(
        self, key: str, loader: Callable[[], Awaitable[T]], **options: Unpack[ReadOptions]
    ) -> T:
        """See `Cache.get_or_load`."""
        row: T = await self._reader.get(key, loader, self._merge(options))
        return row

    async def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, T]]],
        **options: Unpack[ReadOptions],
    ) -> dict[str, T]:
        """See `Cache.get_or_load_many`."""
        return await self._reader.get_many(keys, loader, self._merge(options))

    @contextlib.asynccontextmanager
    async def write(self, *keys: str, **options: Unpack[WriteOptions]) -> AsyncIterator[None]:
        """See `Cache.write`."""
        await self._before_write(keys, options)
        write = OpenWrite()
        try:
            yield
        finally:
            await self._after_write(write, keys, options)

    async def invalidate(self, *keys: str, **options: Unpack[WriteOptions]) -> None:
        """See `Cache.invalidate`."""
        await self._invalidate(keys, options)

    @contextlib.asynccontextmanager
    async def lock(self, name: str, **options: Unpack[LockOptions]) -> AsyncIterator[Lock]:
        """See `Cache.lock`."""
        lock, is_failing = Lock(self._connection, self.prefix + name, options), True
        await lock._acquire()
        try:
            yield lock
            is_failing = False
        finally:
            await self._connection.runtime.shield(lock._release(is_failing=is_failing))

    async def next(self, sequence: str) -> str:
        """See `Cache.next`."""
        return await self._next(sequence)


def _formatter(template: str, function: Callable[..., Any]) -> Callable[..., str]:
    """Turn a format of a function's arguments into a function of them."""
    signature = inspect.signature(function)
    fields = (field for _, field, _, _ in string.Formatter().parse(template) if field)
    used = {re.split(r"[.\[]", field)[0] for field in fields}
    if used != signature.parameters.keys():
        # Calls that differ in an argument left out would get each other's rows.
        raise ValueError(
            f"the key {template!r} must name exactly the arguments of {function.__qualname__}; "
            "to leave one out, pass a function that makes the key"
        )

    def key(*args: Any, **kwargs: Any) -> str:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return template.format_map(bound.arguments)

    return key


_caches: weakref.WeakSet[_Base[Any]] = weakref.WeakSet()


def _restart_caches() -> None:
    """A forked child has none of the threads that its parent's flights and leases wait for."""
    for cache in _caches:
        cache._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_caches)
