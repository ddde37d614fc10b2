"""What a service's programs would make of the jobs that have not ended."""

from typing import Any, Unpack

from runweave.core import CorruptData, RunOptions, Store
from runweave.effect import Checked, check_resume

from .._jobs.index import KIND, stream_of
from .._jobs.job import Job
from .._jobs.workers import list_workers
from .settings import Settings

_PAGE = 1000
_ENDED = ("completed", "failed", "cancelled")


async def unfinished_jobs(store: Store) -> list[str]:
    """Give the ids of the jobs that may not have ended, oldest first."""
    ids, before = list[str](), None
    while page := await store.headers(kind=KIND, before=before, limit=_PAGE):
        ids += (h.stream.removeprefix(stream_of("")) for h in page if h.status not in _ENDED)
        before = page[-1].position
    return ids[::-1]


async def check_jobs(settings: Settings, elsewhere: set[str]) -> list[Checked]:
    """Check each open job, unless its program is another service's."""
    store, found = settings.store, []
    for worker in await list_workers(store):
        if settings.programs.keys().isdisjoint(worker.programs):  # else it runs our old code
            elsewhere = elsewhere | set(worker.programs)
    for id in await unfinished_jobs(store):
        try:
            job = await Job.find(store, id)
            if job is None or not job.is_open or job.is_cancelled:
                continue
            if job.program in settings.programs:
                found.append(await _check(job, settings))
            elif job.program not in elsewhere:
                reason = f"The service has no program {job.program!r}, so it would never go on."
                found.append(Checked(id, "breaks", reason))
        except CorruptData as error:
            found.append(Checked(id, "unknown", str(error), error))
    return found


async def _check(job: Job, settings: Settings) -> Checked:
    program = settings.programs[job.program]
    try:
        program.load(job.submission)
    except Exception as error:
        return Checked.of_error(job.id, error)
    if not await job.has_begun():
        return Checked(job.id, "fits")

    async def resume(**options: Unpack[RunOptions]) -> object:
        stored: Any = job.submission.options
        options.update(stored)
        options["policies"] = [*options["policies"], *settings.policies]
        return await program.run(job.submission, options)

    return await check_resume(job.store, job.id, resume)
