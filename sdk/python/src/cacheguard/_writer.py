"""Tells Redis of writes, and keeps trying if it is out of reach."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

from redis.exceptions import OutOfMemoryError

from ._backlog import Backlog
from ._connection import Command, Connection, is_outage
from ._errors import InvalidationError, log
from ._runtime import Work

RETRY_EVERY = 0.2
RETRY_FOR = 300.0
MAX_RETRIES = 100_000


class OpenWrite:
    """The block of a `write`, from now until `end`."""

    def __init__(self) -> None:
        self.outer = open_write()
        self.has_ended = False  # for tasks that the block started, and that outlive it
        self.invalidations: list[Callable[[], Work[None]]] = []
        self.purges: list[Callable[[], Work[None]]] = []
        _write.set(self)

    def end(self) -> None:
        self.has_ended = True
        _write.set(self.outer)


_write: ContextVar[OpenWrite | None] = ContextVar("write", default=None)


def open_write() -> OpenWrite | None:
    """The innermost `write` that the caller is in."""
    write = _write.get()
    while write and write.has_ended:
        write = write.outer
    return write


class Writer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._retries = Backlog[Command](connection.runtime, RETRY_EVERY, self._retry)

    async def send(self, commands: Sequence[Command]) -> None:
        """Send commands that are safe to repeat. Raises `InvalidationError` if any fails."""
        is_behind = len(self._retries) > 0  # perhaps with an earlier part of the same write
        rows, purges = _split(commands)
        failed = await self._attempt(rows)
        is_behind |= any(map(is_outage, failed.values()))
        failed |= await self._attempt(purges)
        retries = [command for command, error in failed.items() if is_outage(error)]
        repeats = [purge for purge in purges if is_behind and purge not in failed]
        room = max(MAX_RETRIES - len(self._retries), 0)
        del retries[room:]
        self._retries.add((retries + repeats)[:room], RETRY_FOR)
        if not failed:
            return
        command, error = next(iter(failed.items()))
        raise InvalidationError(
            f"{command[0]} {command[1]!r} failed: {error} "
            f"(commands that failed: {len(failed)}; being retried: {len(retries)})"
        ) from error

    async def _attempt(self, commands: Sequence[Command]) -> dict[Command, Exception]:
        replies = await self._connection.send_all(commands)
        return {
            command: reply
            for command, reply in zip(commands, replies, strict=True)
            if isinstance(reply, Exception)
            # A guard with no room for an item disarms itself, so it blocks no row.
            and not (command[0] == "GUARD.ADD" and isinstance(reply, OutOfMemoryError))
        }

    async def _retry(self, live: list[Command], expired: list[Command]) -> set[Command]:
        if expired:
            log.error("gave up telling Redis of %d changes, such as %r", len(expired), expired[0])
        rows, purges = _split(live)
        failed = await self._attempt(rows)
        repeats = purges if any(map(is_outage, failed.values())) else []
        return set(live).difference(failed, repeats, await self._attempt(purges))


def _split(commands: Sequence[Command]) -> tuple[list[Command], list[Command]]:
    """Purges go last, and again after a retry, or a page could be rebuilt from an old row."""
    purges = [command for command in commands if command[0] == "CACHE.PURGE"]
    return [command for command in commands if command[0] != "CACHE.PURGE"], purges
