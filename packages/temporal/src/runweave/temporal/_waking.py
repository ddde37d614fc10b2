"""From an answer in the store to a signal, so that whoever answers need not know of Temporal.

A control stream stays `unread` until its run has taken it up. Every worker therefore finds every
answer, whenever it starts and whoever died, and signals once for each.
"""

import asyncio
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from runweave.core import Control, CorruptData, Header, NotFound, Store

from ._attempt import log
from ._job import WAITING_ELSEWHERE, Job
from ._workflow import SIGNAL, workflow_id

_PATIENCE = timedelta(seconds=10)


async def wake_answered(client: Client, store: Store, task_queue: str, poll: float) -> None:
    """Signal the workflows of the runs that have news, until cancelled."""
    told: set[tuple[int, int]] = set()
    failing = False
    while True:
        try:
            news = {(header.position, header.length): header for header in await _news(store)}
            told &= news.keys()
            refusals = []
            for key in news.keys() - told:
                try:
                    await wake(client, task_queue, news[key].root or "")
                    told.add(key)
                except RPCError as refusal:  # which must not keep the others asleep
                    refusals.append(refusal)
            if refusals:
                raise refusals[0]
            failing = False
        except Exception as error:  # were this task to end, no run would wake again
            if not failing:
                log.warning("Answers cannot be passed on for now: %s", error)
            failing = True
        await asyncio.sleep(poll)


async def _news(store: Store) -> list[Header]:
    news = await Control.unread(store)
    for header in await store.headers(kind="job", status=WAITING_ELSEWHERE):
        try:
            if (await Job.load(store, header.root or "")).is_due:
                news.append(header)
        except (NotFound, CorruptData):  # which must not keep the others asleep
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
