"""An append that its caller does not await, so that no cancellation can leave its end unknown."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from copy import copy
from functools import partial
from typing import Any, TypeVar

from .protocol import Append, Lease, Store

E = TypeVar("E", bound=BaseException)

Take = Callable[[], Sequence[Append] | None]
"""Gives the appends, to distinct streams, or None if nothing is to be written. It never raises."""
Done = Callable[[BaseException | None], None]
"""Is told how a write ended. It never raises."""

_TASKS: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references


def append_later(store: Store, take: Take, lease: Lease, done: Done) -> None:
    """Append what `take` gives, some time after the caller next waits, and then call `done`.

    A store that has a queue of writes puts it there. Any other gets a task.
    """
    # Of its class, since a wrapper that passes on what it does not know may change the entries.
    enqueue = getattr(type(store), "_append_later", None)
    if enqueue is None or not enqueue(store, take, lease, done):
        in_task(partial(_append, store, take, lease), done)


async def _append(store: Store, take: Take, lease: Lease) -> None:
    if (appends := take()) is not None:
        await store.append(appends, lease=lease)


def start_later(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Make a task that begins only once the caller waits, even if the loop's tasks are eager."""
    return asyncio.Task(work)


def in_task(work: Callable[[], Awaitable[None]], done: Done) -> None:
    """Do some work in a task of its own, and call `done` in the same step in which it ends."""

    async def run() -> None:
        try:
            await work()
        except BaseException as error:
            done(error)
        else:
            done(None)

    def forget(task: asyncio.Task[None]) -> None:
        _TASKS.discard(task)
        if task.cancelled():  # before it began
            done(asyncio.CancelledError())

    _TASKS.add(task := start_later(run()))
    task.add_done_callback(forget)


def copy_of(error: E) -> E:
    """Give one of those who wait an error of its own, since raising one adds to its traceback."""
    try:
        own = copy(error)
    except Exception:  # a driver's error, whose class takes other arguments than it keeps
        return error
    own.__cause__ = error.__cause__
    return own
