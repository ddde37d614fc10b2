"""Cancelling and retrying runs, and saying who takes one further."""

import asyncio
import shlex
from contextlib import suppress

from runweave.core import (
    InvalidInput,
    Store,
    get_execution,
    request_cancel,
)
from runweave.service import list_workers
from runweave.service.engine import Job, retry_job
from runweave.service.extend import conversation_key

from ._runs import ENDED, get_run


async def cancel_run(store: Store, id: str, *, timeout: float = 10) -> tuple[bool, str]:
    """Ask a run in any process to stop, and wait up to `timeout` seconds for that.

    Gives whether it was asked, which a run that has ended is not, and its status afterwards. That
    is `submitted` for a run that is still queued for a worker.
    """
    if await is_queued(store, id):
        await request_cancel(store, id)
        return True, "submitted"
    run = await get_run(store, id)
    if requested := run.status not in ENDED:
        await request_cancel(store, id)
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while (run := await get_run(store, id)).status == "running":
                await asyncio.sleep(0.1)
    return requested, run.status


async def retry_run(store: Store, id: str) -> None:
    """Have a worker resume a run that has failed or was cancelled. That repeats no effect."""
    if (job := await Job.find(store, id)) is None:
        await get_execution(store, id)
        raise InvalidInput(f"{id!r} was not given to a worker. Run its program again to go on.")
    if conversation_key(job.submission.input) is not None and not job.is_open:
        raise InvalidInput(f"{id!r} is a reply that is over. Send its conversation a new message.")
    if job.status == "completed":
        raise InvalidInput(f"{id!r} has completed, so there is nothing to try again.")
    await retry_job(store, id)


async def what_comes_next(store: Store, id: str) -> str:
    """Say who takes a run further, now that it has been sent something."""
    if (job := await Job.find(store, id)) is None:
        # A store-wide key belongs to no one run, so any job may be waiting for it.
        if id.startswith("key-") and await store.headers(kind="job", limit=1):
            return "Workers take up the runs that they were given. Run any other program again."
        return "Run the program again to go on."
    if job.status == "completed":
        if job.ending is None or not job.ending.inbox:
            return "The run has completed."
        return (
            "The run has completed without waiting for this, and may have done something else in "
            f"its place. If it has not, `runweave retry {shlex.quote(id)}` acts on the answer."
        )
    if not job.is_open:
        ended = "The run has failed." if job.status == "failed" else "The run was cancelled."
        if conversation_key(job.submission.input) is not None:
            return f"{ended} Send its conversation a new message to go on."
        return f"{ended} It goes on only after `runweave retry {shlex.quote(id)}`."
    if job.is_cancelled:
        return "The run is being cancelled, and will not go on."
    if any(job.program in worker.programs for worker in await list_workers(store)):
        return "A worker takes it from here."
    return "It goes on once a worker serves it."


async def is_queued(store: Store, id: str) -> bool:
    """Tell whether a run has been handed to workers, and is to be run though none holds it now."""
    job = await Job.find(store, id)
    return bool(job and job.status == "submitted") and await store.leased_until(id) is None
