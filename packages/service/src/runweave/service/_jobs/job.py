"""The stream `job:ID`: what a worker is asked to run, who has claimed it, and how that ended.

    submitted    the request. Earlier entries no longer count.
    queued       something woke it
    started      a worker has claimed it
    released     that worker has handed it on
    retrying     it failed, and is tried again `at` a time
    waiting, completed, failed, cancelled    an ending

Invariants:

- Whether a job is due follows from the store alone, so a wake-up too many runs nothing.
- Every change is an entry at an expected length, and sets the header's status in the same write.
  So of two workers only one claims a job, and an ending that was overtaken is dropped.
- A job rests as `waiting` only in a write that finds its control stream no longer than it was when
  the attempt began. A later message makes that stream `unread`, so no wake-up is lost.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self

from runweave.core import Budget, JsonObject, NotFound, Outcome, Store, get_execution
from runweave.core.extend import (
    Chain,
    Control,
    Snapshot,
    parsing,
    read_ahead,
    read_with_header,
    require_format,
)
from runweave.core.store import Append, Header
from runweave.effect import Inbox

from .ending import Ending
from .funds import Shortfall
from .index import KIND, SUBMITTED, WAITING_ELSEWHERE, key_digest, status_of, stream_of, time_text
from .submission import Submission

_ROUNDING = 1e-6  # a deadline comes as a datetime


class Job:
    """A job as the store had it when it was loaded, with the changes made through it since."""

    submission: Submission
    ending: Ending | None
    """The last one since the submission."""
    worker: str | None
    """Who has claimed it, and may have died since."""
    crashes: int
    """The claims in a row that have come to no end."""
    attempts: int
    """All the claims since the submission."""
    failures: int
    """The failures in a row that were retried."""
    retry: JsonObject | None
    """The `retrying` entry, until the next claim."""
    began: float | None
    """When it was submitted or woken, from which its timeout counts."""
    parked: str | None
    """The name of the question that parked it, while that may be open."""
    snapshot: Snapshot | None = None
    """Its execution's streams, if they were read with it."""

    def __init__(self, store: Store, id: str, chain: Chain, entries: list[JsonObject]) -> None:
        self.store, self.id, self._chain, self._entries = store, id, chain, entries
        self.control = Control(id, [])
        self.replied: set[str] = set()
        self._is_unblocked = False  # by something that sends it no message
        with parsing(f"The job {id!r}"):
            first = max(at for at, entry in enumerate(entries) if entry["t"] == "submitted")
            for entry in entries[first:]:
                self._apply(entry)

    def _apply(self, entry: JsonObject) -> None:
        self._last, self.worker = entry, entry.get("worker")
        match entry["t"]:
            case "submitted":
                self.submission, self._since = Submission.from_json(entry), int(entry["control"])
                self.ending, self.retry, self.began = None, None, self.submission.time
                self.attempts = self.crashes = self.failures = 0
                self._must_run, self.parked = True, entry.get("parked")
            case "queued":
                self.began = self.began or entry["time"]
            case "started":
                self.began, self.retry = self.began or entry["time"], None
                self._must_run, self.crashes = True, self.crashes + 1
                self.attempts += 1
            case "released":
                self.crashes = 0
            case "retrying":
                self.retry, self.crashes, self.failures = entry, 0, int(entry["failures"])
            case _:
                self.ending, self.retry, self.began = Ending.from_json(entry), None, None
                self.crashes = self.failures = 0
                self._must_run, self.parked = False, self.ending.parked

    @classmethod
    async def find(cls, store: Store, id: str, *, is_likely: bool = False) -> Self | None:
        """Load a job, if there is one. If that `is_likely`, its entries are asked for at once."""
        ahead = await read_ahead(store, _streams_of(id)) if is_likely else None
        return await cls._read(store, id, ahead)

    @classmethod
    async def find_to_resume(cls, store: Store, id: str) -> Self | None:
        """As `find`, with a `snapshot` if the store can read that in the same query."""
        snapshot = await Snapshot.read(store, id, [stream_of(id)])
        ahead = snapshot.copies(_streams_of(id)) if snapshot else None
        if job := await cls._read(store, id, ahead):
            job.snapshot = snapshot
        return job

    @classmethod
    async def _read(cls, store: Store, id: str, ahead: dict[str, Header] | None) -> Self | None:
        own, control = _streams_of(id)
        header, entries = await read_with_header(store, own, header=(ahead or {}).get(own))
        if header is None or not entries:
            return None
        for entry in entries:
            require_format(entry, f"The job {id!r}")
        job = cls(store, id, Chain.of(header), entries)
        if job.is_open and (not ahead or control in ahead):
            job.control = await Control.read(store, id, (ahead or {}).get(control))
        job.replied = job.control.answered
        for other in job._awaited_executions():
            job.replied |= (await Control.read(store, other)).answered
            # The reconciler of another run that uses the key may have settled it.
            if not await Inbox(store).items(other) and await store.leased_until(other) is None:
                job._is_unblocked |= any(id.startswith(f"{other}:") for id in job._needs)
        if (shortfall := job.shortfall) is not None:
            job._is_unblocked |= await shortfall.has_other_terms(store)
        return job

    @classmethod
    async def load(cls, store: Store, id: str) -> Self:
        """Load a job, or raise `NotFound`."""
        if (job := await cls.find(store, id, is_likely=True)) is None:
            raise NotFound(f"Nothing was submitted as {id!r}. Check the id and the store.")
        return job

    @property
    def program(self) -> str:
        """The name that it was last submitted to. No other program runs it."""
        return self.submission.program

    @property
    def length(self) -> int:
        """The length of its stream."""
        return self._chain.length

    @property
    def status(self) -> str:
        """`submitted` until an attempt has ended, and then that ending's status."""
        return "submitted" if self._must_run or self.ending is None else self.ending.status

    @property
    def is_open(self) -> bool:
        """Whether it has yet to complete, fail or be cancelled."""
        return self.status in ("submitted", "waiting")

    @property
    def is_queued(self) -> bool:
        """Whether the index offers it to workers."""
        last = self._last
        return self.worker is None and (last["t"] == "queued" or bool(last.get("queued")))

    @property
    def is_resting(self) -> bool:
        """Whether it has ended, waits or backs off, and nothing has woken it."""
        return self._last["t"] not in ("submitted", "queued", "started", "released")

    @property
    def is_cancelled(self) -> bool:
        """Whether a cancel request came after the submission, whether or not it was applied."""
        return self.control.cancelled_since(self._since)

    @property
    def shortfall(self) -> Shortfall | None:
        """The account that it waits for, if it does."""
        return self.ending.shortfall if self.ending and self.status == "waiting" else None

    @property
    def _needs(self) -> tuple[str, ...]:
        return self.ending.needs if self.ending else ()

    @property
    def timer(self) -> float | None:
        """When a worker must look at it again, even if nothing is sent to it."""
        if self.retry is not None:
            return float(self.retry["at"])
        return None if self._must_run or self.ending is None else self.ending.timer

    def is_due(self, now: float) -> bool:
        """Say whether running it now could get further than the last attempt did."""
        if self.retry is not None:
            return self.is_cancelled or self.retry["at"] <= now
        if self.status != "waiting" or (ending := self.ending) is None:
            return self.status == "submitted"
        return (
            len(self.control.entries) > ending.heard
            or self.is_cancelled
            or self._is_unblocked
            or not self.replied.isdisjoint(ending.needs)
            or (ending.wakes_at is not None and ending.wakes_at <= now + _ROUNDING)
        )

    def needs_worker(self, now: float) -> bool:
        """Say whether it is due, or its inbox hook is."""
        return self.is_due(now) or (self.timer is not None and self.timer <= now)

    def is_idle(self, now: float) -> bool:
        """Say whether its last ending is its present state."""
        return self.status != "submitted" and not self.is_due(now)

    def outcome(self) -> Outcome[Any]:
        """Give the last ending, raising it if it is an error."""
        assert self.ending is not None
        return self.ending.outcome(self.id)

    async def pending_budget(self) -> Budget | None:
        """Give the submission's budget if the execution may not have stored it yet."""
        is_stored = self.status != "submitted" and await self.has_begun()
        return None if is_stored else self.submission.budget

    async def has_begun(self) -> bool:
        """Say whether its execution has stored anything."""
        with suppress(NotFound):
            return bool(await get_execution(self.store, self.id))
        return False

    @property
    def index_status(self) -> str:
        """What its header says."""
        key = key_digest(self.submission.key)
        if self.worker is not None:
            return status_of("running", self.program, key, self.worker)
        if not self.is_resting:
            return status_of("queued", self.program, key) if self.is_queued else SUBMITTED
        if self._awaited_executions():
            return WAITING_ELSEWHERE
        if (shortfall := self.shortfall) is not None:
            time = time_text(math.inf if self.timer is None else self.timer)
            return status_of("unpaid", self.program, shortfall.terms, time)
        if (timer := self.timer) is not None:
            return status_of("sleeping", self.program, time_text(timer))
        return self.status

    def _awaited_executions(self) -> set[str]:
        if self.status != "waiting" or (ending := self.ending) is None:
            return set()
        return {item.execution_id for item in ending.inbox} - {self.id}

    async def add(self, *entries: JsonObject, along: tuple[Append, ...] = ()) -> "Job":
        """Store entries, atomically with other writes, and give the job as it then is.

        Raises `Conflict` if it has changed since it was loaded.
        """
        job = copy(self)
        job._entries, job.snapshot = [*self._entries, *entries], None
        for entry in entries:
            job._apply(entry)
        await self.store.append([job._seal(entries, restart=False), *along])
        job._is_unblocked = self._is_unblocked and job.ending == self.ending
        return job

    def _seal(self, added: Sequence[JsonObject], *, restart: bool) -> Append:
        """Give the write that stores the entries which it has just applied."""
        chain, status = self._chain, self.index_status
        append = Append(chain.stream, chain.length, added, kind=KIND, root=self.id, status=status)
        self._chain = chain.seal(append, restart=restart)
        return append

    async def with_input(self, submission: Submission) -> "Job":
        """Store its entries again with another input, and give the job. Then `drop_earlier`."""
        first = max(at for at, entry in enumerate(self._entries) if entry["t"] == "submitted")
        entries = [self._entries[first] | submission.to_json(), *self._entries[first + 1 :]]
        job, append = _restarted(self.store, self.id, self._chain, entries)
        await self.store.append([append])
        job.control, job.replied = self.control, self.replied
        return job

    async def drop_earlier(self) -> None:
        """Delete the entries that no longer count, with the inputs that they hold."""
        if self._chain.first:
            await self.store.delete([self._chain.stream], upto=self._chain.first)


async def prepare(
    store: Store, id: str, earlier: Job | None, submission: Submission, *, queued: bool = True
) -> Append:
    """Give the write that stores a submission. It conflicts if the job has changed meanwhile.

    A job that is being run stays with its worker, who then finds the new submission.
    """
    if earlier is not None:
        submission = submission.after(earlier.submission)
        if submission.budget is None:
            submission = replace(submission, budget=await earlier.pending_budget())
    await Control.queue(store, id)
    control = await Control.read(store, id)
    entry = _submitted(submission, len(control.entries), queued)
    if earlier is None:
        return _restarted(store, id, Chain(stream_of(id)), [entry])[1]
    entry["parked"] = earlier.parked
    if earlier.program == submission.program:
        entry["worker"] = earlier.worker
    return _restarted(store, id, earlier._chain, [entry])[1]


def prepare_new(store: Store, id: str, submission: Submission) -> tuple[Job, Append]:
    """As `prepare`, for an id that was generated just now. It also gives the job as it will be."""
    return _restarted(store, id, Chain(stream_of(id)), [_submitted(submission, 0, True)])


def _submitted(submission: Submission, control: int, queued: bool) -> JsonObject:
    return {"t": "submitted", **submission.to_json(), "control": control, "queued": queued}


def _restarted(
    store: Store, id: str, chain: Chain, entries: list[JsonObject]
) -> tuple[Job, Append]:
    """Give a job that has only these entries, and the write that puts them at a chain's end."""
    job = Job(store, id, chain, entries)
    return job, job._seal(entries, restart=True)


def _streams_of(id: str) -> tuple[str, str]:
    return stream_of(id), f"control:{id}"
