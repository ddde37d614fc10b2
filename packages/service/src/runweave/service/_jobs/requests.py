"""Submitting, retrying and cancelling jobs. None of it needs the program."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from runweave.core import (
    Budget,
    Clock,
    Conflict,
    IdempotencyConflict,
    InvalidInput,
    NotFound,
    Run,
    Store,
    get_account,
    get_execution,
    request_cancel,
)
from runweave.core.extend import clock_of, label_execution

from .job import Job, prepare
from .submission import Submission
from .workers import is_guarded


async def submit(store: Store, id: str, submission: Submission, *, queued: bool = True) -> None:
    """Have the id run once more, unless the same request is still to be claimed.

    Unless it is `queued`, the caller starts the Temporal workflow that runs it.
    """

    def is_needless(job: Job) -> bool:
        is_unclaimed = job.status == "submitted" and job.worker is None and job.retry is None
        is_same = _asks_nothing_new(job, submission) and submission.timeout is None
        return is_unclaimed and is_same and not job.is_cancelled and job.is_queued >= queued

    await _store(store, id, submission, is_needless, queued)


async def start(store: Store, id: str, submission: Submission, *, resume: bool = True) -> None:
    """Submit, unless the same request is under way or has completed.

    Without `resume`, a job that is there is left alone in any state.
    """

    def is_needless(job: Job) -> bool:
        if resume and (job.status in ("failed", "cancelled") or job.is_cancelled):
            return False
        if not submission.is_same_work(job.submission):
            if (
                job.program == submission.program
                and job.submission.is_screened > submission.is_screened
            ):
                raise _needs_guard(job.program)
            raise _other_work(id)
        return not resume or job.status == "completed" or _asks_nothing_new(job, submission)

    await _store(store, id, submission, is_needless, True)


def require_same_work(job: Job, unscreened: Submission) -> None:
    """Raise `IdempotencyConflict` unless a job has this program and input."""
    if not job.submission.is_same_work(unscreened):
        raise _other_work(job.id)


def repeated(what: str, caller: Run, id: str) -> InvalidInput:
    """Give the error for a call that has a job run again, in code that a resume repeats."""
    return InvalidInput(
        f"{what} is called outside any tool in the durable run {caller.execution.id!r}, so every "
        f"resume would run {id!r} again. Call it inside a tool."
    )


def _other_work(id: str) -> IdempotencyConflict:
    return IdempotencyConflict(
        f"{id!r} was started with another program or input, and was left as it is. Use "
        "another id, or pass `again=True` to run this id with the new input."
    )


async def refuse_if_guarded(store: Store, program: str) -> None:
    """Raise `InvalidInput` if a worker says that a program has a guard, which the caller lacks."""
    if await is_guarded(store, program):
        raise _needs_guard(program)


def _needs_guard(program: str) -> InvalidInput:
    return InvalidInput(
        f"{program!r} has an `on_input` guard, which must see a text before it is stored. Give "
        "this service the program in place of its name, with `work=False` if it only submits, or "
        "give a `Remote` its `program`."
    )


def _asks_nothing_new(job: Job, submission: Submission) -> bool:
    budget = job.submission.budget if submission.budget is None else submission.budget
    return job.submission.is_same(replace(submission.after(job.submission), budget=budget))


async def _store(
    store: Store, id: str, submission: Submission, is_needless: Callable[[Job], bool], queued: bool
) -> None:
    if "account" in submission.options:
        await get_account(store, submission.options["account"])
    while (job := await Job.find(store, id)) is None or not is_needless(job):
        listed = await label_execution(store, id, submission.options.get("labels"))
        with suppress(Conflict):
            submitted = await prepare(store, id, job, submission, queued=queued)
            return await store.append([submitted, *listed])
    return None


async def retry_job(store: Store, id: str, *, clock: Clock | None = None) -> None:
    """Have a worker run a job again with its stored input, whatever its state.

    That is a resume, so it repeats no effect. If the job is being run, one more attempt follows.
    """
    job = await Job.load(store, id)
    now = (clock or clock_of(store)).time()
    await submit(store, id, replace(job.submission, time=now, budget=None))


async def kept_budget(store: Store, id: str) -> Budget:
    """Give the budget that a submission with none would keep, even if the run is queued."""
    if (job := await Job.find(store, id)) and (pending := await job.pending_budget()) is not None:
        return pending
    with suppress(NotFound):
        return (await get_execution(store, id)).budget
    return Budget()


async def cancel_job(store: Store, id: str) -> None:
    """Ask a job that is queued, working or waiting to stop. One that has ended is left alone."""
    if (job := await Job.load(store, id)).is_open and not job.is_cancelled:
        await request_cancel(store, id)
