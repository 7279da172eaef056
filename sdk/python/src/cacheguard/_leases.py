"""The leases that this process holds: renewed while their loaders run, and never left behind."""

import contextlib
from collections.abc import AsyncIterator, Callable

from ._backlog import Backlog
from ._connection import Connection
from ._options import duration, millis

RENEW_FOR = 60.0  # a loader that hangs must not keep others from loading for ever

Lease = tuple[str, int]  # a key without the prefix, and its token


class Leases:
    """`on_lost` hears of each key whose loader has lost its lease."""

    def __init__(
        self, connection: Connection, prefix: str, seconds: float, on_lost: Callable[[str], None]
    ) -> None:
        self._connection = connection
        self._prefix = prefix
        self._millis = millis(seconds)
        self._on_lost = on_lost
        self._held = Backlog[Lease](connection.runtime, seconds / 3, self._renew)

    @contextlib.asynccontextmanager
    async def hold(self, tokens: dict[str, int], backoff: float = 0) -> AsyncIterator[None]:
        """Renew leases during a block, and abort those that are still in `tokens` after it."""
        leases = list(tokens.items())
        self._held.add(leases, RENEW_FOR)
        try:
            yield
        finally:
            self._held.remove(leases)
            await self.abort(tokens, backoff)

    async def abort(self, tokens: dict[str, int], backoff: float = 0) -> None:
        """Hand leases on to other readers. If this fails too, they run out by themselves."""
        aborts = [
            ("CACHE.ABORT", self._prefix + key, token, *duration("BACKOFF", backoff))
            for key, token in tokens.items()
            if not self._connection.is_down(self._prefix + key)
        ]
        if aborts:
            await self._connection.runtime.shield(self._connection.send_all(aborts))

    async def _renew(self, live: list[Lease], expired: list[Lease]) -> list[Lease]:
        renewals = [("CACHE.RENEW", self._prefix + key, token, self._millis) for key, token in live]
        replies = await self._connection.send_all(renewals)
        refused = [lease for lease, reply in zip(live, replies, strict=True) if reply == 0]
        for key, _ in refused + expired:
            self._on_lost(key)
        return refused
