"""Failures that the program caught. A resume raises them again, so that it takes the same path.

A failure is only noted at first. It is stored when something comes of it: a write, a question, or
an invocation that ends well. It is forgotten again if it turns out to have ended the work.
"""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import anyio

from runweave.core import (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    DeadlineExceeded,
    InvalidInput,
    JsonObject,
    ObservabilityError,
    RunweaveError,
    StoreError,
    Waiting,
    digest,
)

from .._basics.errors import EffectInDoubt, ReconciliationError, as_stored
from .._basics.record import Call, is_within
from .._basics.recovery import Recovery
from .._ledger.writer import LedgerWriter

# These say what to mend, so that a rerun gets past them.
_NEVER_REPLAYED = (
    Cancelled,
    CapabilityDenied,
    InvalidInput,
    ObservabilityError,
    ReconciliationError,
    StoreError,
    Waiting,
)
_NOTE = (
    "This is a stored failure, which the program went on from before. To try the call again, add "
    "the policy Recovery(retry_failed=True)."
)


@dataclass(slots=True, eq=False, repr=False)
class Failure:
    call: Call
    ask: int
    """How often this invocation had asked for the call before."""
    error: BaseException
    sort: str
    """`error`; `limit` for a budget or deadline; `cancelled`; or `doubt`."""
    task: "asyncio.Task[Any] | None"
    seconds: float = 0.0
    offset: int | None = None
    """Where it is stored, once it is."""
    caused_a_write: bool = False


class Failures:
    def __init__(self, ledger: LedgerWriter) -> None:
        self._ledger = ledger
        self._pending: list[Failure] = []
        self._stored: list[Failure] = []
        self._by_task: defaultdict[object, list[Failure]] = defaultdict(list)
        self._by_error: dict[int, Failure] = {}

    def restart(self, paths: list[str]) -> None:
        """Drop what is only noted of the calls of a run that starts again from its top."""
        self._pending = [each for each in self._pending if each.call.path not in paths]

    async def replay(self, call: Call, ask: int, policy: Recovery) -> None:
        """Raise the failure that this ask had before, if the program went on from it."""
        for index, entry in enumerate(self._ledger.failures.get(call.path, ())):
            if entry["ask"] != ask or entry["sort"] == "doubt" or entry["input"] != _input(call):
                continue
            if not policy.retry_failed:
                if entry["sort"] != "cancelled":
                    raise _stored_error(entry)
                await anyio.sleep(entry["seconds"] + policy.patience)
            self._ledger.write({"t": "retried", "path": call.path, "first": index})
            return

    def refuse_attempt(self, path: str, policy: Recovery) -> None:
        """Raise an old doubt if the program wrote something else in place of that call."""
        for entry in () if policy.retry_failed else self._ledger.failures.get(path, ()):
            if entry["sort"] == "doubt":
                raise _stored_error(entry)

    def note(self, call: Call, ask: int, error: BaseException, began: float) -> None:
        """Take note of what a call raised."""
        if (sort := _sort(error)) is None:
            return
        failure = Failure(call, ask, error, sort, asyncio.current_task(), time.monotonic() - began)
        for entry in self._ledger.failures.get(call.path, ()):
            if entry["sort"] == sort and (sort == "doubt" or entry["ask"] == ask):
                failure.offset, failure.caused_a_write = entry["offset"], bool(entry.get("stands"))
        (self._pending if failure.offset is None else self._stored).append(failure)
        self._by_error[id(error)] = failure
        if sort != "doubt":
            self._by_task[failure.task].append(failure)

    def store_handled(self, *, to_write: bool) -> None:
        """Store what has failed so far, since the calling task now writes or asks."""
        if not self._by_error:
            return
        causes: list[Failure] = []
        if to_write:
            handled = (self._by_error.get(id(each)) for each in chain_of(sys.exception()))
            for failure in (*self._by_task.pop(asyncio.current_task(), ()), *handled):
                if failure is not None and not failure.caused_a_write:
                    failure.caused_a_write = True
                    causes.append(failure)
        sorts = ("error", "cancelled", "limit") if to_write else ("error", "cancelled")
        self._store([f for f in self._pending if f.sort in sorts or f.caused_a_write])
        for failure in causes:
            if failure.offset is not None:
                self._ledger.write({"t": "stands", "path": failure.call.path, "ask": failure.ask})

    def ended_well(self, error: BaseException | None) -> None:
        """Store what has failed so far, since the invocation has completed or waits."""
        self._store([failure for failure in self._pending if failure.sort == "error"])
        escaped = {id(each) for each in chain_of(error)}
        self._forget([f for f in self._stored if f.sort == "doubt" and id(f.error) in escaped])

    def ended_work(self, path: str, error: BaseException) -> None:
        """Let a retry of the work at a path, which has failed, try its failed calls again."""
        escaped = {id(each) for each in chain_of(error)}
        last_act = next(reversed(self._ledger.acts.values()), -1)

        def is_inside(failure: Failure) -> bool:
            below = failure.call.path != path and is_within(failure.call.path, path)
            return below and (failure.sort != "doubt" or not path)

        def is_void(failure: Failure) -> bool:
            stands = failure.caused_a_write and failure.sort in ("error", "cancelled")
            return (failure.offset or 0) > last_act or (id(failure.error) in escaped and not stands)

        self._pending = [failure for failure in self._pending if not is_inside(failure)]
        self._forget(
            [failure for failure in self._stored if is_inside(failure) and is_void(failure)]
        )

    def _store(self, failures: list[Failure]) -> None:
        ledger = self._ledger
        for failure in failures:
            call, error = failure.call, failure.error
            if call.path not in ledger.calls:
                ledger.write_call(call)
            entry = {"path": call.path, "ask": failure.ask, "sort": failure.sort}
            if isinstance(error, RunweaveError):
                told = error.to_json()
                entry["error"] = told if ledger.execution.store is None else as_stored(told)
            failure.offset, seconds = ledger.length, round(failure.seconds, 1)
            ledger.write({"t": "raised", **entry, "input": _input(call), "seconds": seconds})
        if failures:
            self._stored += failures
            self._pending = [failure for failure in self._pending if failure.offset is None]

    def _forget(self, failures: list[Failure]) -> None:
        for failure in failures:
            self._stored.remove(failure)
            for index, entry in enumerate(self._ledger.failures[failure.call.path]):
                if entry["offset"] == failure.offset:
                    self._ledger.write({"t": "retried", "path": failure.call.path, "first": index})


def cause_of(error: BaseException) -> BaseException:
    """Give an error, or if it is a workflow's report of a failed step, what that step raised."""
    while isinstance(error, RunweaveError) and error.kind == "step_failed" and error.__cause__:
        error = error.__cause__
    return error


def is_safe_to_resume(error: BaseException | None) -> bool:
    """Say whether a run that ended with an error may get past it if it is simply resumed."""
    if not isinstance(error, RunweaveError) or isinstance(error, InvalidInput):
        return False
    # A safe error that leaves a run which has written is raised again as unsafe, since starting
    # that run afresh would repeat its writes. Resuming it does not.
    inner = error.__context__
    is_relabelled = type(inner) is type(error) and inner.args == error.args
    return error.retry == "safe" or (is_relabelled and is_safe_to_resume(inner))


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """Give an error, and all that it was raised from, during or for."""
    waiting, seen = [error], set()
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            grouped = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            waiting += [each.__cause__, each.__context__, *grouped]


def _sort(error: BaseException) -> str | None:
    match error:
        case asyncio.CancelledError():
            return "cancelled"
        case EffectInDoubt():
            return "doubt"
        case BudgetExceeded() | DeadlineExceeded():
            return "limit"
        case RunweaveError() if not isinstance(error, _NEVER_REPLAYED):
            return "error"
    return None


def _input(call: Call) -> str | None:
    """An agent with an id may be given one message after another, and only one of them failed."""
    return digest(call.input)[:8] if call.kind == "child" and not call.by_content else None


def _stored_error(entry: JsonObject) -> RunweaveError:
    error = RunweaveError.from_json(entry["error"])
    error.add_note(_NOTE)
    return error
