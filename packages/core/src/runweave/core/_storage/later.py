"""An append that its caller does not await, so that no cancellation can leave its end unknown."""

import asyncio
from collections.abc import Callable, Sequence

from .protocol import Append, Lease, Store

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
        _TASKS.add(task := asyncio.create_task(_append(store, take, lease, done)))
        task.add_done_callback(_TASKS.discard)


async def _append(store: Store, take: Take, lease: Lease, done: Done) -> None:
    try:
        if (appends := take()) is not None:
            await store.append(appends, lease=lease)
    except BaseException as error:
        done(error)
    else:
        done(None)
