"""Cancelling runs, and deleting them when that is safe."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from runweave.context import SessionStore
from runweave.core import (
    HARMLESS,
    Conflict,
    InboxItem,
    InProgress,
    NotFound,
    Store,
    StoredExecution,
    delete_execution,
    request_cancel,
)
from runweave.effect import Inbox

from ._listing import get_run, list_runs

_ENDED = ("completed", "failed", "cancelled")
_BATCH = 100


async def cancel_run(store: Store, id: str, *, wait: float = 10) -> tuple[bool, str]:
    """Ask a run in any process to stop, and wait up to `wait` seconds for that.

    Gives whether it was asked, which a run that has ended is not, and its status afterwards. That
    is `submitted` for a run that is still queued for a worker.
    """
    if await _is_queued(store, id):
        await request_cancel(store, id)
        return True, "submitted"
    run = await get_run(store, id)
    if requested := run.status not in _ENDED:
        await request_cancel(store, id)
    with suppress(TimeoutError):
        async with asyncio.timeout(wait):
            while (run := await get_run(store, id)).status == "running":
                await asyncio.sleep(0.1)
    return requested, run.status


async def start_over(store: Store, id: str) -> tuple[InboxItem, ...]:
    """Delete a run, so that its id can be used afresh and its effects happen again.

    If a write may already have happened, nothing is deleted, and those inbox items are returned.
    """
    doubts = tuple(
        item
        for item in await Inbox(store).items(id)
        if item.kind == "in_doubt"
        and item.details["kind"] != "model"
        and item.details["effect"] not in HARMLESS
    )
    if not doubts:
        with suppress(NotFound):
            await delete_execution(store, id)
    return doubts


async def prune(store: Store, cutoff: datetime, *, dry_run: bool = False) -> dict[str, str | None]:
    """Delete ended runs last active before `cutoff`. Running a deleted id repeats its effects.

    Maps the id of each run that old to None if it was deleted, or else to why it was kept:
    `running`, `queued`, `waiting`, `interrupted`, `in_doubt` or `session`.
    """
    sessions, saved = set[str](), SessionStore(store)
    for id in await saved.list_sessions():
        sessions |= {f"session-{id}", await saved.execution_of(id)}

    async def delete_or_keep(run: StoredExecution) -> str | None:
        reason = await _reason_to_keep(store, run, sessions)
        if reason is None and not dry_run:
            try:
                await delete_execution(store, run.id, updated=run.updated)
            except (InProgress, Conflict):
                return "running"
            except NotFound:
                pass  # someone else was pruning too
        return reason

    results, before = dict[str, str | None](), None
    while page := await list_runs(store, limit=_BATCH, updated_before=cutoff, before=before):
        reasons = await asyncio.gather(*map(delete_or_keep, page))  # these share commits
        results.update(zip((run.id for run in page), reasons, strict=True))
        before = page[-1].position
    return results


async def _reason_to_keep(
    store: Store, run: StoredExecution, sessions: Collection[str]
) -> str | None:
    if await store.leased_until(run.id) is not None:
        return "running"
    if items := await Inbox(store).items(run.id):
        return "in_doubt" if any(item.kind == "in_doubt" for item in items) else "waiting"
    if run.status not in _ENDED:
        return run.status
    if await _is_queued(store, run.id):
        return "queued"
    return "session" if run.id in sessions else None


async def _is_queued(store: Store, id: str) -> bool:
    """Tell whether `run --temporal` has submitted a run that no worker holds."""
    submitted = await store.headers(kind="job", root=id, status="submitted")
    return bool(submitted) and await store.leased_until(id) is None
