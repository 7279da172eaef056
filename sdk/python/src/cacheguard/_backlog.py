"""Background work that repeats while there is any: renewing leases, retrying invalidations."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from ._errors import log
from ._runtime import Runtime, Work

T = TypeVar("T")


class Backlog(Generic[T]):
    """Every so often, calls `work` with the items that are live and with those that just expired.

    `work` returns the items that it has finished with.
    """

    def __init__(
        self, runtime: Runtime, every: float, work: Callable[[list[T], list[T]], Work[Iterable[T]]]
    ) -> None:
        self._runtime = runtime
        self._every = every
        self._work = work
        self._mutex = threading.Lock()
        self._deadlines: dict[T, float] = {}
        self._is_running = False

    def __len__(self) -> int:
        return len(self._deadlines)

    def add(self, items: Iterable[T], seconds: float) -> None:
        with self._mutex:
            self._deadlines.update(dict.fromkeys(items, time.monotonic() + seconds))
            if self._deadlines and not self._is_running:
                self._runtime.spawn(self._run())
                self._is_running = True

    def remove(self, items: Iterable[T]) -> None:
        with self._mutex:
            for item in items:
                self._deadlines.pop(item, None)

    async def _run(self) -> None:
        while True:
            await self._runtime.sleep(self._every)
            with self._mutex:
                due, now = self._deadlines.copy(), time.monotonic()
                if not due:
                    self._is_running = False
                    return
            ended = [item for item in due if due[item] < now]
            try:
                ended += await self._work([item for item in due if due[item] >= now], ended)
            except Exception:
                log.exception("background work failed")
            with self._mutex:
                for item in ended:
                    # An item that was added again meanwhile needs another round.
                    if self._deadlines.get(item) == due[item]:
                        del self._deadlines[item]
