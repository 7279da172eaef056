"""The project's cache, and how it goes along with a connection's transactions."""

import functools
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar, Unpack

import redis
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from .._cache import Cache
from .._connection import Command
from .._errors import InvalidationError, log
from .._options import ReadOptions, Tags, check
from .._runtime import run

T = TypeVar("T")
P = ParamSpec("P")


@functools.cache
def get_cache() -> Cache:
    """The `Cache` that the setting CACHEGUARD describes. It knows nothing of transactions."""
    options = dict(getattr(settings, "CACHEGUARD", {}))
    client = options.pop("redis", None)
    if client is None:
        raise ImproperlyConfigured('The setting CACHEGUARD needs "redis": a URL or a client.')
    if isinstance(client, str):
        client = redis.Redis.from_url(client, socket_timeout=5, socket_connect_timeout=5)
    return Cache(client, **options)


def get_or_load(
    key: str,
    loader: Callable[[], T],
    *,
    using: str = DEFAULT_DB_ALIAS,
    **options: Unpack[ReadOptions],
) -> T:
    """`Cache.get_or_load`, except that in a transaction it only runs the loader."""
    if in_transaction(connections[using]):
        return loader()
    return get_cache().get_or_load(key, closing_connections(loader), **options)


def invalidate(*keys: str, tags: Tags = (), using: str = DEFAULT_DB_ALIAS) -> None:
    """`Cache.invalidate`, once the present transaction has ended."""
    check({"tags": tags}, ReadOptions)
    pending = state(connections[using])
    pending.keys.update(keys)
    pending.tags.update(tags)
    if not in_transaction(connections[using]):
        pending.send()


def closing_connections(loader: Callable[P, T]) -> Callable[P, T]:
    """Django closes connections after a request, and a background refresh is in none."""
    caller = threading.current_thread()

    def load(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return loader(*args, **kwargs)
        finally:
            if threading.current_thread() is not caller:
                connections.close_all()

    return load


@dataclass
class ConnectionState:
    """What a database connection is doing, and what Redis must hear when its transaction ends."""

    keys: set[str] = field(default_factory=set)
    tags: set[str] = field(default_factory=set)
    guard_commands: set[Command] = field(default_factory=set)
    in_raw_transaction: bool = False
    # While the ORM runs a write: its table, and what runs its statement.
    orm_write: tuple[str, Callable[..., Any]] | None = None

    def tell_guard(self, commands: Iterable[Command]) -> None:
        """Send these now, and again at the end, for a rebuild that starts in between."""
        commands = list(commands)
        self.guard_commands.update(commands)
        _logging_failure(lambda: run(get_cache()._writer.send(commands)))

    def send(self) -> None:
        keys, tags, commands = self.keys, self.tags, list(self.guard_commands)
        self.keys, self.tags, self.guard_commands = set(), set(), set()
        if commands:
            _logging_failure(lambda: run(get_cache()._writer.send(commands)))
        if keys or tags:
            _logging_failure(lambda: get_cache().invalidate(*keys, tags=tags))


def state(db: Any) -> ConnectionState:
    found: ConnectionState | None = db.__dict__.get("cacheguard")
    if found is None:
        found = db.cacheguard = ConnectionState()
    return found


def in_transaction(db: Any) -> bool:
    if db.connection is None:
        return db.in_atomic_block or not db.settings_dict["AUTOCOMMIT"]
    return db.in_atomic_block or not db.autocommit or state(db).in_raw_transaction


def _logging_failure(send: Callable[[], None]) -> None:
    """The database has the write, so raising would report as failed a request that worked."""
    try:
        send()
    except InvalidationError as error:
        log.error("%s", error)
