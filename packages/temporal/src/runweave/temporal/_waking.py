"""Signals a run's workflow when an answer is stored, so that answering needs no Temporal client.

A control stream stays `unread` until its run has read it. Every worker therefore finds every
answer, even after a restart or another worker's crash, and signals once for each.
"""

import asyncio
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from runweave.core import CorruptData, NotFound, Store
from runweave.core.extend import Control
from runweave.core.store import Header

from ._attempt import log
from ._job import WAITING_ELSEWHERE, Job
from ._workflow import SIGNAL, workflow_id

_PATIENCE = timedelta(seconds=10)


async def wake_answered(client: Client, store: Store, task_queue: str, poll: float) -> None:
    """Signal the workflows of the runs that have unread messages, until cancelled."""
    told: set[tuple[int, int]] = set()
    failing = False
    while True:
        try:
            news = {
                (header.position, header.length): header for header in await _unread_controls(store)
            }
            told &= news.keys()
            refusals = []
            for key in news.keys() - told:
                try:
                    await wake(client, task_queue, news[key].root or "")
                    told.add(key)
                except RPCError as refusal:  # one failure must not block other runs
                    refusals.append(refusal)
            if refusals:
                raise refusals[0]
            failing = False
        except Exception as error:  # if this task ended, no run would wake again
            if not failing:
                log.warning("Answers cannot be passed on for now: %s", error)
            failing = True
        await asyncio.sleep(poll)


async def _unread_controls(store: Store) -> list[Header]:
    news = await Control.unread(store)
    for header in await store.headers(kind="job", status=WAITING_ELSEWHERE):
        try:
            if (await Job.load(store, header.root or "")).is_due:
                news.append(header)
        except (NotFound, CorruptData):  # one failure must not block other runs
            continue
    return news


async def wake(client: Client, task_queue: str, id: str) -> None:
    handle = client.get_workflow_handle(workflow_id(task_queue, id))
    try:
        await handle.signal(SIGNAL, rpc_timeout=_PATIENCE)
    except RPCError as error:
        # It has ended, or is another queue's, or was never run through Temporal.
        if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            raise
