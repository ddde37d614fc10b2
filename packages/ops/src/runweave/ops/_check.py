"""What a program's file would make of its unfinished runs."""

from contextlib import chdir, nullcontext
from functools import partial

from runweave.core import CorruptData, RunweaveError, Store, StoredExecution, list_executions
from runweave.effect import Checked, check_resume
from runweave.service.engine import Job, unfinished_jobs

from ._program import Program, RecordedCall


async def check(store: Store, program: Program, *, name: str | None = None) -> list[Checked]:
    """Check the queued, waiting and interrupted runs of a program, as `check_resume` does.

    They are the runs of the file or task queue `name`, by default this file's name without `.py`.
    """
    name, found = name or program.path.stem, []
    runs = {
        run.id: run
        for status in ("waiting", "running")
        for run in reversed(await list_executions(store, status=status))
    }
    for id in dict.fromkeys([*await unfinished_jobs(store), *runs]):
        try:
            job = await Job.find(store, id)
            if job is not None and job.is_open:
                if job.program == name and not job.is_cancelled:
                    found.append(await _check_job(job, program))
            elif id in runs and runs[id].name == name and "program" in runs[id].metadata:
                found.append(await _check_run(store, runs[id], program))
        except CorruptData as error:
            found.append(Checked(id, "unknown", str(error), error))
    return found


async def _check_job(job: Job, program: Program) -> Checked:
    try:
        values = program.decode(job.submission.input or {})
    except RunweaveError as error:
        return Checked.of_error(job.id, error)
    if not await job.has_begun():
        return Checked(job.id, "fits")
    return await check_resume(job.store, job.id, partial(program.execute, values))


async def _check_run(store: Store, run: StoredExecution, program: Program) -> Checked:
    call = RecordedCall.of(run.metadata, run.id)
    with chdir(call.cwd) if call.cwd.is_dir() else nullcontext():
        try:
            values = program.decode(call.arguments)
        except RunweaveError as error:
            return Checked.of_error(run.id, error)
        return await check_resume(store, run.id, partial(program.execute, values))
