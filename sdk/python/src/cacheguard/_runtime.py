"""All that differs between threads and asyncio.

The library's logic is written once, as coroutines over a `Runtime`. Under `Threads` every
operation blocks instead of suspending, so `run` takes a coroutine to its end in one step.
"""

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Coroutine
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

    def shield(self, work: Work[T], undo: Callable[[T], Work[Any]] | None = None) -> Work[T]:
        """Finish the work even if the caller is cancelled, and then give its result to `undo`."""
        return work


class Tasks:
    is_async = True
    event = asyncio.Event
    semaphore = asyncio.Semaphore

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly

    async def resolve(self, result: Any) -> Any:
        return await result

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

    async def shield(self, work: Work[T], undo: Callable[[T], Work[Any]] | None = None) -> T:
        # Not asyncio.shield, which would cost every hit one more turn of the loop.
        async def finish() -> T:
            try:
                return await work
            finally:
                if not done.done():
                    done.set_result(None)

        async def clean_up() -> None:
            with contextlib.suppress(Exception):  # nobody is left to hear of it
                result = await task
                if undo:
                    await undo(result)

        done = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(finish())
        try:
            await done
        except asyncio.CancelledError:
            self.spawn(clean_up())
            raise
        return task.result()


Runtime = Threads | Tasks
