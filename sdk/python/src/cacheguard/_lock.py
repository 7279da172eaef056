"""A lock that is renewed for as long as its block runs."""

import contextlib
import secrets
import time
from typing import Any

from ._connection import ERRORS, Command, Connection, is_outage
from ._errors import BusyError, LockLostError, log
from ._options import LockOptions, check, millis

RETRY_EVERY = 0.05


class Lock:
    """A lock that is held. Send `fence` with each write: every later holder's is higher."""

    fence: int

    def __init__(self, connection: Connection, key: str, options: LockOptions) -> None:
        check(options, LockOptions)
        self._connection = connection
        self._runtime = connection.runtime
        self._holder = (key, secrets.token_hex(16))
        self._options = options
        self._ttl = options.get("ttl", 30.0)
        self._valid_until = 0.0
        self._is_released = False
        self._ended = self._runtime.event()

    @property
    def lost(self) -> bool:
        """True for good once a renewal was refused, or none got through in time."""
        return time.monotonic() >= self._valid_until

    async def _acquire(self) -> None:
        command: Command = ("LOCK.ACQUIRE", *self._holder, millis(self._ttl))
        if self._options.get("shared"):
            command += ("SHARED",)
        if "permits" in self._options:
            command += ("PERMITS", self._options["permits"])
        try:
            await self._wait_for_grant(command)
        except BusyError:
            raise
        except BaseException:  # ends a wait, or a hold whose reply was lost
            self._runtime.spawn(self._send_release())
            raise
        self._runtime.spawn(self._watch())

    async def _wait_for_grant(self, command: Command) -> None:
        deadline = time.monotonic() + self._options.get("wait", 10.0)
        while True:
            asked = time.monotonic()
            try:
                fence = await self._ask(command, deadline - asked)
                if fence and time.monotonic() - asked > self._ttl / 3:
                    # The ttl began at some point in that wait. Asking again restarts it.
                    asked = time.monotonic()
                    fence = await self._ask(command, 0)
            except ERRORS as error:
                if not is_outage(error) or time.monotonic() >= deadline:
                    raise
            else:
                if fence:
                    self.fence, self._valid_until = fence, asked + self._ttl
                    return
                if time.monotonic() >= deadline:
                    raise BusyError(f"the lock {self._holder[0]!r} is held by someone else")
            await self._runtime.sleep(max(asked + RETRY_EVERY - time.monotonic(), 0))

    async def _ask(self, command: Command, seconds: float) -> Any:
        waiting = self._connection.park(command, seconds)
        return await self._runtime.shield(waiting, lambda fence: self._send_release())

    async def _send_release(self) -> Any:
        return (await self._connection.send_all([("LOCK.RELEASE", *self._holder)]))[0]

    async def _watch(self) -> None:
        """Give notice of a loss. Renewals run apart, so that one that hangs can't delay it."""
        self._runtime.spawn(self._renew())
        while not self.lost and not self._ended.is_set():
            await self._runtime.wait(self._ended, self._valid_until - time.monotonic())
        if not self._is_released:
            log.warning("the lock %r is lost", self._holder[0])
            if on_lost := self._options.get("on_lost"):
                on_lost()

    async def _renew(self) -> None:
        pause = self._ttl / 3
        while not await self._runtime.wait(self._ended, pause) and not self.lost:
            asked, pause = time.monotonic(), min(RETRY_EVERY, self._ttl / 3)
            with contextlib.suppress(*ERRORS):
                if not await self._connection.send(
                    ("LOCK.RENEW", *self._holder, millis(self._ttl))
                ):
                    self._valid_until = 0.0
                    self._ended.set()
                elif not self.lost:
                    self._valid_until, pause = asked + self._ttl, self._ttl / 3

    async def _release(self, *, is_failing: bool) -> None:
        """Release it. A loss is an error, unless the block is already raising its own."""
        is_lost = self.lost
        self._is_released = not is_lost
        self._ended.set()
        reply = await self._send_release()
        if isinstance(reply, Exception):
            log.warning("the lock %r is left to run out: %s", self._holder[0], reply)
        if (is_lost or reply == 0) and not is_failing:
            raise LockLostError(f"the lock {self._holder[0]!r} was lost before its block ended")
