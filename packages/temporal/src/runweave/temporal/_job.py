"""The stream `job:ID`: what a worker is asked to run, and how that ended. Temporal sees neither.

Invariants:

- Whether a job is due follows from the store alone, so an extra signal or retry runs nothing.
- Only the task queue of the last submission runs a job.
- An ending is appended at the length at which its attempt began. One that was overtaken, by a new
  submission or by another attempt, is dropped, and the job is looked at again.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from runweave.core import (
    Budget,
    Cancelled,
    Conflict,
    InboxItem,
    JsonObject,
    NotFound,
    Outcome,
    RunweaveError,
    Store,
    Usage,
    get_execution,
    request_cancel,
)
from runweave.core.extend import (
    Codec,
    Control,
    canonical_json,
    copy_json,
    parsing,
    read_stream,
    require_format,
    seal,
)
from runweave.core.store import Append

WAITING_ELSEWHERE = "waiting_elsewhere"
"""A job's status while a reply would go to another execution, as under a store-wide key."""


@dataclass(frozen=True, slots=True)
class Submission:
    """What one call of `Remote.submit` asked for."""

    task_queue: str
    input: Any
    budget: Budget | None
    """None keeps the execution's stored one."""
    timeout: float | None
    approved_by: str | None
    time: float

    def to_json(self) -> JsonObject:
        fields = {name: getattr(self, name) for name in self.__slots__}
        return fields | {"budget": None if self.budget is None else self.budget.to_json()}

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        fields = {name: data[name] for name in cls.__slots__}
        if data["budget"] is not None:
            fields["budget"] = Budget.from_json(data["budget"])
        return cls(**fields)


class Job:
    """A job as the store had it when it was loaded."""

    def __init__(self, store: Store, id: str, entries: list[JsonObject]) -> None:
        self.store, self.id, self.length = store, id, len(entries)
        self.control = Control(id, [])
        self._replied: set[str] = set()
        what = f"The job {id!r}"
        for entry in entries:
            require_format(entry, what)
        with parsing(what):
            asked = [entry for entry in entries if entry["t"] == "submitted"][-1]
            self.submission, self._since = Submission.from_json(asked), int(asked["control"])
            self._last = last = entries[-1]
            self.status: str = last["t"]
            """submitted, waiting, completed, failed or cancelled."""
            self.error_kind: str | None = last["error"]["kind"] if "error" in last else None
            self._inbox = tuple(map(_item, last.get("inbox", ())))

    @classmethod
    async def load(cls, store: Store, id: str) -> Self:
        if not (entries := await read_stream(store, f"job:{id}")):
            raise NotFound(f"Nothing was submitted as {id!r}. Check the id and the store.")
        job = cls(store, id, entries)
        if job.is_open:
            job.control = await Control.read(store, id)
        job._replied = job.control.answered
        for other in {item.execution_id for item in job._inbox} - {id}:
            job._replied |= (await Control.read(store, other)).answered
        return job

    @property
    def is_open(self) -> bool:
        return self.status in ("submitted", "waiting")

    @property
    def is_due(self) -> bool:
        """Whether running it now could get further than the last attempt did."""
        if self.status != "waiting":
            return self.status == "submitted"
        with parsing(f"The job {self.id!r}"):
            news = len(self.control.entries) > self._last["heard"]
            return news or self.is_cancelled or not self._replied.isdisjoint(self._last["needs"])

    @property
    def is_cancelled(self) -> bool:
        """Whether a cancel request came after the submission, whether or not it was applied."""
        return self.control.cancelled_since(self._since)

    async def pending_budget(self) -> Budget | None:
        """Return the submission's budget if the execution may not have stored it yet."""
        if self.status != "submitted":
            with suppress(NotFound):
                await get_execution(self.store, self.id)
                return None
        return self.submission.budget

    def outcome(self) -> Outcome[Any]:
        """Return the last ending, raising it if it is an error."""
        last = self._last
        if "error" in last:
            raise RunweaveError.from_json(last["error"])
        with parsing(f"The job {self.id!r}"):
            usage, output = Usage.from_json(last["usage"]), last.get("output")
        return Outcome(
            id=self.id, status=self.status, usage=usage, inbox=self._inbox, _output=output
        )

    def ending(self, result: Outcome[Any] | RunweaveError) -> Append:
        """Return the record of an attempt that began when this was loaded."""
        entry: JsonObject
        if isinstance(result, RunweaveError):
            status = "cancelled" if isinstance(result, Cancelled) else "failed"
            return _append(self.id, self.length, {"t": status, "error": _error(result)})
        entry = {"t": result.status, "usage": result.usage.to_json()}
        if result.status != "waiting":
            return _append(self.id, self.length, entry | {"output": _json(result.output)})
        entry["inbox"] = [item.to_json() for item in result.inbox]
        entry["needs"] = [item.id for item in result.inbox if item.id not in self._replied]
        entry["heard"] = len(self.control.entries)
        elsewhere = any(item.execution_id != self.id for item in result.inbox)
        return _append(self.id, self.length, entry, WAITING_ELSEWHERE if elsewhere else None)


async def submit(store: Store, id: str, submission: Submission) -> None:
    """Store a submission, unless the same one, with no deadline to renew, is still under way."""
    while True:
        entries, asked = await read_stream(store, f"job:{id}"), submission
        if entries:
            job = Job(store, id, entries)
            job.control = await Control.read(store, id)
            if asked.budget is None:
                asked = replace(asked, budget=await job.pending_budget())
            same = _request(job.submission) == _request(asked) and asked.timeout is None
            if same and job.status == "submitted" and not job.is_cancelled:
                return None
        await Control.queue(store, id)
        control = await Control.read(store, id)
        entry = {"t": "submitted", **asked.to_json(), "control": len(control.entries)}
        with suppress(Conflict):
            return await store.append([await seal(store, _append(id, len(entries), entry))])


async def cancel(store: Store, id: str) -> None:
    """Ask an open job to stop, and leave one that has ended alone."""
    if (job := await Job.load(store, id)).is_open and not job.is_cancelled:
        await request_cancel(store, id)


def _request(submission: Submission) -> str:
    return canonical_json(submission.to_json() | {"time": None})


def _append(id: str, length: int, entry: JsonObject, status: str | None = None) -> Append:
    entries = [entry]
    return Append(f"job:{id}", length, entries, kind="job", root=id, status=status or entry["t"])


def _json(value: object) -> Any:
    return Codec.to_json(value, fallback=str)


def _error(error: RunweaveError) -> Any:
    try:
        return copy_json(_json(error.to_json()))
    except ValueError:  # an ending that cannot be stored would be retried for ever
        return {k: v for k, v in error.to_json().items() if k != "cause"} | {"metadata": {}}


def _item(data: JsonObject) -> InboxItem:
    fields: JsonObject = {**data, "created": datetime.fromisoformat(data["created"])}
    return InboxItem(**fields)
