"""Running async work from plain code."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TypeVar

from .._storage.protocol import Store

T = TypeVar("T")


def block_on(work: Callable[[], Awaitable[T]], *, store: Store | None = None) -> T:
    """Run async work to its end from plain code, with `store` open for that long.

    Each call has an event loop of its own. Where one is running already, as in a notebook, the
    new one runs in another thread, and interrupting the caller cancels it.
    """
    cancel: Callable[[], object] | None = None

    async def main() -> T:
        nonlocal cancel
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        cancel = lambda: loop.call_soon_threadsafe(task.cancel)  # noqa: E731
        async with store if isinstance(store, AbstractAsyncContextManager) else nullcontext():
            return await work()

    if asyncio._get_running_loop() is None:
        return asyncio.run(main())
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(contextvars.copy_context().run, lambda: asyncio.run(main()))
        try:
            return result.result()
        finally:
            if cancel and not result.done():
                cancel()
