"""All that differs between threads and asyncio.

The library's logic is written once, as coroutines over a `Runtime`. Under `Threads` every
operation blocks instead of suspending, so `run` takes a coroutine to its end in one step.
"""

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Work = Coroutine[Any, Any, T]


def run(work: Work[T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a synchronous call was suspended")


class Event(Protocol):
    def set(self) -> None: ...
    def is_set(self) -> bool: ...


class Threads:
    is_async = False
    event = threading.Event
    semaphore = threading.Semaphore

    async def resolve(self, result: Any) -> Any:
        """The value of a call to redis-py or to a loader."""
        if asyncio.iscoroutine(result):
            result.close()
            raise TypeError("an async loader needs an AsyncCache")
        return result

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def wait(self, event: Any, seconds: float) -> bool:
        return bool(event.wait(max(seconds, 0)))

    async def acquire(self, semaphore: Any, seconds: float) -> bool:
        return bool(semaphore.acquire(timeout=max(seconds, 0)))

    def spawn(self, work: Work[Any]) -> None:
        """Start work in the background, with the caller's context variables."""
        start = contextvars.copy_context().run
        threading.Thread(target=start, args=(run, work), name="cacheguard", daemon=True).start()

    async def shield(self, work: Work[T]) -> T:
        """Finish the work even if the caller is cancelled."""
        return await work


class Tasks:
    is_async = True
    event = asyncio.Event
    semaphore = asyncio.Semaphore

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly

    async def resolve(self, result: Any) -> Any:
        task = asyncio.current_task()
        assert task
        cancels = task.cancelling()
        value = await result
        # Python 3.11's wait_for, which redis-py uses, can swallow a cancellation. Ask again.
        if task.cancelling() > cancels:
            task.uncancel()
            task.cancel()
        return value

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, event: Any, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
        return bool(event.is_set())

    async def acquire(self, semaphore: Any, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return bool(await semaphore.acquire())
        return False

    def spawn(self, work: Work[T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def shield(self, work: Work[T]) -> T:
        return await asyncio.shield(self.spawn(work))


Runtime = Threads | Tasks
