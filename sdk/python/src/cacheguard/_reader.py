"""Reads: ask Redis, then use its value, load the row, or wait for whoever is loading it."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from ._connection import ERRORS, Command, Connection, is_outage
from ._errors import BusyError, CacheguardError, OwnKeyError, log
from ._leases import Leases
from ._options import Codec, ReadOptions, duration
from ._runtime import Event, run
from ._writer import open_write

Loader = Callable[[list[str]], Any]
# A row's bytes, None for "no such row"; and the tick before which it reflects every write.
Answer = tuple[bytes | None, int]

DEFAULT_LEASE = 3.0  # as in the server
MAX_REFRESHES = 16
REFRESH_BACKOFF = 1.0

# Orders events in this process. Unlike two readings of a clock, two ticks never tie.
_tick = itertools.count().__next__


class _Follower:
    """A caller that waits for another caller's read of the same key."""

    def __init__(self, done: Event) -> None:
        self.done = done
        self.answer: Answer = (None, -1)


class Reader:
    def __init__(
        self, connection: Connection, prefix: str, codec: Codec, lease: float | None, max_loads: int
    ) -> None:
        self._connection = connection
        self._runtime = connection.runtime
        self._prefix = prefix
        self._codec = codec
        self._lease = duration("LEASE", lease)
        self._leases = Leases(connection, prefix, lease or DEFAULT_LEASE, self.forget)
        self._fallbacks = self._runtime.semaphore(max_loads)
        self._refreshes: set[object] = set()
        self._flights: dict[str, list[_Follower]] = {}
        # The keys whose loaders the caller is inside, and what all such callers are reading.
        self._loading: ContextVar[set[str] | None] = ContextVar("loading", default=None)
        self._nested_reads: dict[object, tuple[set[str], list[str]]] = {}

    async def get(self, key: str, loader: Callable[[], Any], options: ReadOptions) -> Any:
        """Read one key, in one flight with this process's other callers."""
        if self._loading.get() or open_write():
            return (await self.get_many([key], self._batched(loader), options)).get(key)
        followers: list[_Follower] = []
        answer = deadline = None
        if self._flights.setdefault(key, followers) is not followers:
            deadline = time.monotonic() + options["wait"]
            answer = await self._follow(key, followers, deadline)
        if answer is None:
            try:
                # Asked here rather than in _fetch, which would make a hit slower.
                command, asked = self._lockget(key, options), _tick()
                try:
                    if self._connection.down and self._connection.is_down(command[1]):
                        reply = None
                    else:
                        reply = await self._runtime.shield(
                            self._connection.send(command),
                            lambda reply: self._give_back({key: reply}),
                        )
                except ERRORS as error:
                    reply = error
                if type(reply) is list and reply[0] == b"hit":
                    answer = reply[1], asked
                else:
                    load = self._batched(loader)
                    answer = (await self._fetch({key: reply}, asked, load, options, deadline))[key]
            finally:
                if self._flights.get(key) is followers:
                    self._flights.pop(key, None)
                for follower in followers:
                    follower.answer = answer or follower.answer
                    follower.done.set()
        return None if answer[0] is None else self._codec.loads(answer[0])

    async def get_many(
        self, keys: Iterable[str], loader: Loader, options: ReadOptions
    ) -> dict[str, Any]:
        """Read many keys. The result has those with a row, in the order given."""
        if isinstance(keys, str):
            raise TypeError("keys must be a list of strings, not one string")
        keys = list(dict.fromkeys(keys))
        with self._refusing_cycles(keys):
            if open_write():  # its rows aren't committed, so they are for this caller alone
                answers = await self._load({}, keys, loader, options)
            else:
                asked = _tick()
                replies = await self._runtime.shield(self._ask(keys, options), self._give_back)
                answers = await self._fetch(replies, asked, loader, options)
        rows = ((key, answers[key][0]) for key in keys)
        return {key: self._codec.loads(data) for key, data in rows if data is not None}

    def forget(self, key: str) -> None:
        """Stop callers from waiting for a load whose row is already out of date."""
        for follower in self._flights.pop(key, ()):
            follower.done.set()

    async def _follow(self, key: str, own: list[_Follower], deadline: float) -> Answer | None:
        """Wait for an answer that is no older than this caller. None if it is to ask by itself."""
        arrived = _tick()
        while (flight := self._flights.setdefault(key, own)) is not own:
            flight.append(follower := _Follower(self._runtime.event()))
            if self._flights.get(key) is not flight:  # it ended, maybe without seeing us
                continue
            if not await self._runtime.wait(follower.done, deadline - time.monotonic()):
                break  # out of time, but the row may well be cached
            if follower.answer[1] > arrived:
                return follower.answer
        return None

    def _batched(self, loader: Callable[[], Any]) -> Loader:
        async def load(keys: list[str]) -> dict[str, Any]:
            return {keys[0]: await self._runtime.resolve(loader())}

        return load if self._runtime.is_async else lambda keys: run(load(keys))

    def _lockget(self, key: str, options: ReadOptions) -> Command:
        command: Command = ("CACHE.LOCKGET", self._prefix + key, *self._lease)
        guard, budget = options["guard"], options["budget"]
        if guard and (guard.sharded or not self._connection.is_cluster):
            command += (b"GUARD", guard.filter(self._prefix, key), guard.item(key))
        if budget:
            command += (b"BUDGET", self._prefix + budget[0], budget[1])
        return command

    async def _ask(self, keys: list[str], options: ReadOptions) -> dict[str, Any]:
        """Each key's reply or error; None if its server is down."""
        up = [key for key in keys if not self._connection.is_down(self._prefix + key)]
        replies = await self._connection.send_all([self._lockget(key, options) for key in up])
        return dict.fromkeys(keys) | dict(zip(up, replies, strict=True))

    async def _fetch(
        self,
        replies: dict[str, Any],
        asked: int,
        loader: Loader,
        options: ReadOptions,
        deadline: float | None = None,
    ) -> dict[str, Answer]:
        """Act on replies until every key has an answer. No lease is held during a wait."""
        deadline = deadline or time.monotonic() + options["wait"]
        answers: dict[str, Answer] = {}
        while True:
            answers |= (new := await self._act(replies, asked, loader, options, deadline))
            busy = [key for key in replies if key not in answers]
            if not busy:
                return answers
            if not new and time.monotonic() >= deadline:  # our own load may have used the time
                raise BusyError(f"{busy[0]!r} is still being loaded")
            asked = _tick()
            replies = await self._runtime.shield(
                self._wait(busy, options, deadline), self._give_back
            )

    async def _wait(self, keys: list[str], options: ReadOptions, deadline: float) -> dict[str, Any]:
        """Wait in the server for the first key, and then ask for the others again."""
        command, began = (*self._lockget(keys[0], options), "POOLED"), time.monotonic()
        try:
            reply = await self._connection.park(command, deadline - began)
        except ERRORS as error:
            reply = error
        match reply:
            case [b"busy", _, pause_ms]:
                # Sleeps only if the caller wasn't parked, as in a back-off or with a full pool.
                until = min(began + pause_ms / 1000, deadline)
                await self._runtime.sleep(max(until - time.monotonic(), 0))
        return {keys[0]: reply} | await self._ask(keys[1:], options)

    async def _give_back(self, replies: dict[str, Any]) -> None:
        """Abort the leases that came after their caller was cancelled."""
        reads = {key: reply for key, reply in replies.items() if type(reply) is list}
        await self._leases.abort(
            {k: r[2] for k, r in reads.items() if r[0] in (b"load", b"refresh")}
        )

    async def _act(
        self,
        replies: dict[str, Any],
        asked: int,
        loader: Loader,
        options: ReadOptions,
        deadline: float,
    ) -> dict[str, Answer]:
        """Answer every key that isn't `busy`, with one call of the loader for the misses."""
        answers: dict[str, Answer] = {}
        loads: dict[str, int] = {}
        refreshes: dict[str, int] = {}
        uncached: list[str] = []
        failure = None
        for key, reply in replies.items():
            match reply:
                case [b"hit" | b"stale" | b"absent" | b"blocked", value, _]:
                    answers[key] = value, asked
                case [b"refresh", value, token]:
                    answers[key], refreshes[key] = (value, asked), token
                case [b"load", _, token]:
                    loads[key] = token
                case [b"busy", _, _]:
                    pass
                case _ if reply is None or is_outage(reply):
                    uncached.append(key)
                case Exception():
                    failure = reply
                case _:
                    failure = CacheguardError(f"unknown reply to a read of {key!r}: {reply!r:.99}")
        if refreshes:
            await self._start_refresh(refreshes, loader, options)
        if not (loads or uncached or failure):
            return answers

        async with self._leases.hold(loads):
            if failure:
                raise failure
            for key in await self._blocked(list(loads), options):
                answers[key] = None, asked
                await self._leases.abort({key: loads.pop(key)})
            # Inside a loader, queueing for a turn could wait for that very loader.
            needs_turn = uncached and not self._loading.get()
            patience = deadline - time.monotonic()
            if needs_turn and not await self._runtime.acquire(self._fallbacks, patience):
                raise BusyError("Redis is down or full, and too many loads are running")
            try:
                return answers | await self._load(loads, uncached, loader, options)
            finally:
                if needs_turn:
                    self._fallbacks.release()

    async def _blocked(self, keys: list[str], options: ReadOptions) -> list[str]:
        """In a cluster, a guard that isn't sharded is in another slot, and is asked apart."""
        guard = options["guard"]
        if not guard or guard.sharded or not self._connection.is_cluster:
            return []
        name = self._prefix + guard.name
        if self._connection.is_down(name):
            return []
        checks = await self._connection.send_all(
            [("GUARD.CHECK", name, guard.item(k)) for k in keys]
        )
        return [key for key, check in zip(keys, checks, strict=True) if check == b"blocked"]

    async def _load(
        self, tokens: dict[str, int], uncached: list[str], loader: Loader, options: ReadOptions
    ) -> dict[str, Answer]:
        """Run the loader, and store its rows. Leases that the store ends leave `tokens`."""
        keys = [*tokens, *uncached]
        if not keys:
            return {}
        inside = {*keys, *(self._loading.get() or ())}
        began, outside = _tick(), self._loading.set(inside)
        try:
            rows = await self._runtime.resolve(loader(keys.copy()))
        finally:
            self._loading.reset(outside)
            inside.clear()  # for tasks that the loader started, and that outlive it
        # Rows under other names would all be cached as "no such row".
        if not isinstance(rows, Mapping) or (rows and rows.keys().isdisjoint(keys)):
            raise TypeError("a batch loader must return a mapping from cache keys to rows")
        data = {k: None if (row := rows.get(k)) is None else self._codec.dumps(row) for k in keys}
        answers = {key: (data[key], began) for key in keys}

        stores = [
            self._store(k, token, rows.get(k), data[k], options) for k, token in tokens.items()
        ]
        offered = _tick()
        replies = await self._connection.send_all(stores)
        for key, reply in zip(list(tokens), replies, strict=True):
            if is_outage(reply):
                log.warning("cannot cache %r: %s", key, reply)
            elif isinstance(reply, Exception):
                raise reply
            else:
                del tokens[key]
                if reply:  # an accepted fill proves that no invalidation came before it
                    answers[key] = data[key], offered
        return answers

    def _store(
        self, key: str, token: int, row: Any, data: bytes | None, options: ReadOptions
    ) -> Command:
        lease = (self._prefix + key, token)
        command: Command = ("CACHE.ABSENT", *lease, *duration("PX", options["absent_ttl"]))
        if data is not None:
            command = ("CACHE.FILL", *lease, data, *duration("PX", options["ttl"]))
            command += duration("STALE", options["stale"])
        tags = options["tags"]
        found = (() if row is None else tags(row)) if callable(tags) else tags
        if isinstance(found, str):
            raise TypeError("a tags function must return a list of strings, not one string")
        names = {self._prefix + tag for tag in found}
        return (*command, "TAGS", len(names), *names) if names else command

    async def _start_refresh(
        self, tokens: dict[str, int], loader: Loader, options: ReadOptions
    ) -> None:
        async def refresh() -> None:
            self._loading.set(None)
            try:
                async with self._leases.hold(tokens, REFRESH_BACKOFF):
                    await self._load(tokens, [], loader, options)
            except Exception:
                log.exception("cannot refresh %r", list(tokens))
            finally:
                self._refreshes.discard(refresh)

        if len(self._refreshes) >= MAX_REFRESHES:
            await self._leases.abort(tokens)  # a later reader will refresh
        else:
            self._refreshes.add(refresh)
            self._runtime.spawn(refresh())

    @contextlib.contextmanager
    def _refusing_cycles(self, keys: list[str]) -> Iterator[None]:
        """Fail a loader's read that would wait for that loader, through any others here."""
        read = object()
        try:
            if inside := self._loading.get():
                self._nested_reads[read] = inside.copy(), keys
                needed, reads = set(keys), list(self._nested_reads.values())
                for _ in reads:
                    needed.update(*(wanted for held, wanted in reads if held & needed))
                if own := needed & inside:
                    raise OwnKeyError(f"the loader of {min(own)!r} reads its own key")
            yield
        finally:
            self._nested_reads.pop(read, None)
