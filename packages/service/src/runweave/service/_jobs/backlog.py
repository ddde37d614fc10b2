"""How long due jobs have waited for a worker. It reads a bounded number of them."""

from contextlib import aclosing

from runweave.core import Store
from runweave.core.extend import oldest_first

from .index import SUBMITTED, Index, end_of, prefix_of, stream_of
from .workers import is_alive

_ROWS, _HEADERS = 1000, 20


async def due_since(store: Store, now: float) -> float | None:
    """Give the Unix time since which some job has been due with no live worker on it, if any is.

    It is queued, has overslept, has been answered, or was claimed by a worker that has died.
    """
    index = Index(store)
    rows = [*await index.rows("queued", limit=_ROWS), *await index.with_status(SUBMITTED, 1)]
    claimed = {row.worker: row for row in reversed(await index.rows("running", limit=_ROWS))}
    rows += [row for worker, row in claimed.items() if not await is_alive(store, worker)]
    firsts = {row.status: row.id for row in reversed(rows)}  # the oldest of each program and key
    chosen = list(firsts.values())[:: len(firsts) // _HEADERS + 1]
    headers = [await store.header(stream_of(id)) for id in chosen]
    times = [header.updated for header in headers if header is not None]
    times += [*await _timers(index), *await _messages(store)]
    return min((time for time in times if time <= now), default=None)


async def _timers(index: Index) -> list[float]:
    """Give the earliest time of each program's sleeping jobs."""
    times, low, high = [], prefix_of("sleeping"), end_of(prefix_of("sleeping"))
    while rows := await index.between(low, high, 1):
        times.append(rows[0].time)
        low = end_of(prefix_of("sleeping", rows[0].program))
    return times


async def _messages(store: Store) -> list[float]:
    """Give when some waiting jobs were sent what no worker has read."""
    times, looked = list[float](), 0
    async with aclosing(oldest_first(store, "control", "unread")) as unread:
        async for id in unread:
            job = await store.header(stream_of(id))
            is_resting = job and (job.status or "").startswith(("waiting", "sleeping", "unpaid"))
            if is_resting and (control := await store.header(f"control:{id}")):
                times.append(control.updated)
            if (looked := looked + 1) == 5 * _HEADERS or len(times) == _HEADERS:
                break
    return times
