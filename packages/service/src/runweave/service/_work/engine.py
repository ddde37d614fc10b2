"""The two ways to wake a job share this protocol. Here is also the store's own way."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

from runweave.core import NotFound

from .runner import Runner

Wake = Callable[[str, str], Awaitable[None]]
"""Given a program's name and a job's id, sees to it that some worker soon advances the job."""


class Engine(Protocol):
    """Decides where and when `Runner.advance` is called. `runweave.temporal.Temporal` is one."""

    def serve(self, runner: Runner) -> AbstractAsyncContextManager[Wake]:
        """Advance jobs and fire schedules while the block runs, and finish them as it ends."""


@asynccontextmanager
async def serve_here(runner: Runner) -> AsyncIterator[Wake]:
    """Advance each job in a task of this process."""
    tasks: set[asyncio.Task[None]] = set()

    async def advance(program: str, id: str) -> None:
        try:
            await runner.advance(program, id)
        except NotFound:  # it was deleted
            pass
        except Exception as error:  # it stays in the index, and is found again
            runner.settings.log.warning("%s: to be retried: %s", id, error)

    async def wake(program: str, id: str) -> None:
        tasks.add(task := asyncio.create_task(advance(program, id)))
        task.add_done_callback(tasks.discard)

    try:
        yield wake
    finally:
        try:
            if tasks:
                await asyncio.wait(tasks)
        finally:
            for task in tasks:
                task.cancel()
