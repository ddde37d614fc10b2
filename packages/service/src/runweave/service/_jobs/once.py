"""Starting a run from a durable program's own code, which every resume goes through again."""

import asyncio
from collections.abc import Awaitable, Callable

from runweave.core import Capability, Run, Store
from runweave.effect import EffectCall, EffectRequest, is_replaying, perform

from .job import Job
from .requests import require_same_work, start
from .submission import Submission

_START = Capability("start", kind="extension", id="service:start", effect="idempotent_write")


async def start_once(
    caller: Run,
    store: Store,
    id: str,
    submission: Submission,
    screen: Callable[[Submission], Awaitable[Submission]],
) -> None:
    """Start an id unless it is there, whatever its state, or the caller has started it before.

    The caller keeps a record, since the started run may be pruned before the caller resumes.
    """

    async def start_if_new(_: EffectCall | None) -> None:
        if is_replaying(caller):
            return
        if (job := await Job.find(store, id)) is None:
            await start(store, id, await screen(submission), resume=False)
        else:
            require_same_work(job, submission)

    if caller._loop is not asyncio.get_running_loop():  # where its records cannot be reached
        return await start_if_new(None)
    request = EffectRequest(_START, {"id": id}, kind="step", key=id, resumable=True)
    async with caller.execution.shared.setdefault((start_once, id), asyncio.Lock()):
        result = await perform(caller, request, start_if_new)
    if result.replayed and (job := await Job.find(store, id)) is not None:
        require_same_work(job, submission)
    return None
