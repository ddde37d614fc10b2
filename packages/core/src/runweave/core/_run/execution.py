"""Connects an execution to its store: holds the lease, buffers records and commits them.

Invariants:

- Records are buffered in order, and a flush stores all of them in one append, under the lease.
  Code that does not await between two records therefore stores both or neither.
- One flush is in flight at a time, outside its callers' tasks, so no cancellation can leave it
  unknown whether a write happened.
- After a failed flush nothing more is written, and the whole run tree is cancelled.
- Every commit appends one entry to `run:ID`, and entries of other streams carry its offset as
  `at`. Cutting all streams at one `at` gives a state that really was stored.
- A rerun of a completed or waiting execution that is refused before it has made any progress puts
  the status, name and limits back as it found them.
"""

import asyncio
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import anyio

from .._limits.budget import Budget, Usage
from .._limits.cancellation import Cancellation
from .._limits.meter import Meter
from .._records.control import Control, control_stream, marked_read
from .._records.erased import header_unless_erased
from .._records.events import Event
from .._records.journal import Packer, run_stream
from .._records.manifest import Manifest
from .._records.snapshot import read_on_resume
from .._records.summary import Summary
from .._storage.checksums import encode_entry, read_stream, seal
from .._storage.later import append_later
from .._storage.lease import GRACE, HeldLease, Leasing
from .._storage.protocol import Append, Store
from .._storage.read_ahead import read_ahead
from .._values.errors import (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    Conflict,
    CorruptData,
    InvalidInput,
    InvalidPayload,
    LeaseLost,
    RunweaveError,
    StorageError,
    StoreError,
)
from .._values.ids import require_execution_id
from .._values.inbox import Wait, Waiting, earliest_deadline
from .._values.json import JsonObject
from .attribution import Attribution
from .log import Log
from .marks import Marks
from .watcher import Watcher

_REFUSALS = (BudgetExceeded, CapabilityDenied, Conflict, InvalidInput, InvalidPayload)


class Execution:
    """The state that all runs of one tree share. Reach it as `run.execution`."""

    def __init__(
        self,
        id: str,
        store: Store | None,
        cancellation: Cancellation,
        meter: Meter | None = None,
        *,
        kind: str = "run",
        after: "Execution | None" = None,
    ) -> None:
        require_execution_id(id)
        self.id = id
        self.store = store
        self.cancellation = cancellation
        self.clock = cancellation.clock
        self._lock = threading.RLock()
        self._events: list[Event] = []  # buffered since the last flush
        self._failures: list[list[Any]] = []  # of those events
        self.control: list[JsonObject] = []
        """Answers, settlements, signals and cancel requests, as of the last `refresh`."""
        self.continues: str | None = None
        """The id of the root run that this one resumes."""
        self.was_unfinished = False
        """Whether the invocation before this one ended other than as completed."""
        self._should_rerun = False  # an answer, signal or cancel request came while it was ending
        self.shared: dict[object, Any] = {}
        """State that a package keeps for the whole tree, under a key of its own."""
        self.before_commit: list[Callable[[], None]] = []
        """Called as each commit begins, for packages that must add a record to it."""
        self._kind = kind
        self._parent = after  # its budget covers this execution, so it is flushed first
        self._meter = meter or Meter()
        self._began = self.clock.monotonic()
        self._ended: float | None = None
        self._micros = 0
        self._commits = 0  # begun
        self._durable = 0  # acknowledged
        self._flush_again = False  # whether more was asked for while a flush was in flight
        self._control_at_start = 0  # the control stream's length
        self._awaited_keys: dict[str, int] = {}  # control lengths of store-wide keys
        self._logs: list[Log] = []
        self._dirty: dict[Log, None] = {}
        self._summary = Summary()
        self._before: tuple[str, Summary] | None = None  # restored if this rerun is refused
        self._deferred: dict[Log, None] = {}  # bookkeeping, stored once there is progress
        self._refused = False
        self._child_budgets: set[str] | None = None  # their streams, once listed
        self._stored_meter: tuple[Usage, Usage] | None = None
        self._commit_fields: JsonObject = {}
        self._packer = Packer()
        self._manifest = Manifest(id)
        marks = after._attribution.marks if after else Marks()
        self._attribution: Attribution = Attribution(id, marks, self._meter, self.clock)
        self._status = "running"
        self._is_flushing = False
        self._conflict: Conflict | None = None  # found as a commit was put together
        self._waiters: list[asyncio.Future[None]] = []  # these wake sooner than `asyncio.shield`
        self._failure: RunweaveError | None = None
        self._has_failed = False  # and not just ended, which leaves a flush in flight to go on
        self._holds: set[asyncio.Future[Any]] = set()

    def _usage(self) -> Usage:
        usage = self._meter.usage
        usage._amounts["duration"] = self._duration()
        return usage

    def _duration(self) -> float:
        now = self.clock.monotonic() if self._ended is None else self._ended
        return round(now - self._began, 3)

    def _next_timestamp(self) -> int:
        """Give the time for an event, later than any before it. Hold `_lock`."""
        now = int(self.clock.time() * 1_000_000)
        self._micros = now if now > self._micros else self._micros + 1
        return self._micros

    async def open(
        self,
        run_id: str,
        *,
        name: str,
        policy: Leasing | None = None,
        budget: Budget | None = None,
        metadata: JsonObject | None = None,
    ) -> Budget:
        """Take the lease and restore usage, forfeiting what a dead owner had reserved.

        Gives the budget that holds: `budget`, or if that is None, the stored one.
        """
        if self.store is None:
            if self._attribution.marks.account is not None:
                raise InvalidInput("An account is kept in a store. Pass `store=` with `account=`.")
            self._began = self.clock.monotonic()
            return budget or Budget()
        self._held = HeldLease(
            self.store,
            self.id,
            policy=policy,
            clock=self.clock,
            on_lost=self._fail,
            on_tick=self._tick,
        )
        self._lease = (await self._held.__aenter__()).lease
        try:
            await self._restore(self.store, budget)
            self._attribution.index(self._kind, self._manifest)
            if self._kind == "run":  # a spawned one spends through the meter of its parent
                above = self._parent._attribution if self._parent else None
                await self._attribution.open(self.store, self._summary, above)
        except BaseException as error:
            if isinstance(error, CorruptData):
                self._fail_with_parent(error)
            await self._release()
            raise
        self._summary.name, self._summary.run = name, run_id
        self._commit_fields = {"status": "running", "metadata": metadata or {}}
        if metadata:
            self._summary.metadata_at = self._commits
        return self._summary.limits

    async def _restore(self, store: Store, budget: Budget | None) -> None:
        ahead = self._held.found or await read_ahead(store, read_on_resume(self.id), self.id)
        manifest = self._manifest = await Manifest.load(store, self.id, found=ahead)
        self._held.found = None
        header = manifest.listed(run_stream(self.id)) or await header_unless_erased(store, self.id)
        self._began = self.clock.monotonic()
        if header is None:
            self._summary.limits = budget or Budget()
            return
        found = Summary.of(header)
        control = await Control.read(store, self.id, manifest.listed(control_stream(self.id)))
        if self._kind == "run":
            self._attribution.restore(found)
        self.control, self._control_at_start = control.entries, len(control.entries)
        self._commits = self._durable = header.length
        self.continues, self._micros = found.run, found.time
        self.was_unfinished = header.status != "completed"
        limits = found.limits if budget is None else budget
        used_up = control._first_live_offset(header.status, found.control)
        self._summary = replace(
            found, run=None, limits=limits, control=used_up, waits=(), wakes_at=None, failure=None
        )
        self._meter._restore(found.usage + found.reserved, found.forfeited + found.reserved, limits)
        self._began -= found.usage.duration
        if self._kind == "run" and header.status in ("completed", "waiting"):
            self._before = header.status, replace(found, usage=self._meter.usage)
        self._apply_cancel_request()

    def _mark_dirty(self, log: Log, aside: bool) -> None:
        if log._is_progress and not aside:
            self._mark_progress()
        (self._dirty if self._before is None or aside else self._deferred)[log] = None

    def _mark_progress(self) -> None:
        """Note that this invocation changed something, so it can no longer be refused."""
        if self._before is not None:
            self._before = None
            self._dirty, self._deferred = self._dirty | self._deferred, {}
        if self._parent is not None:
            self._parent._mark_progress()

    def _count_spending_as_progress(self) -> None:
        if self._before and self._before[1].usage != self._meter.usage + self._meter.reserved:
            self._mark_progress()

    def _mark_if_refused(self, error: BaseException | None) -> bool:
        """Say whether the error refused a rerun before it changed anything, and remember that."""
        self._count_spending_as_progress()
        if self._before is None or error is None:
            return False
        if isinstance(error, Cancelled):  # a rerun that was cancelled while it was queued
            asked = Control(self.id, self.control[: self._control_at_start])
            self._refused = self._before[0] == "completed" and asked.cancelled_since(
                self._summary.control
            )
        elif isinstance(error, ExceptionGroup):
            self._refused = error.split(_REFUSALS)[1] is None
        else:
            self._refused = isinstance(error, _REFUSALS) and not self.cancellation.cancelled
        return self._refused

    async def log(self, stream: str, *, kind: str) -> tuple[Log, list[JsonObject]]:
        """Open one of this execution's streams, once in its life, and give the stored entries."""
        resumed = self.store is not None and self.continues is not None
        entries = await self._read(self.store, stream) if self.store and resumed else []
        return Log(self, stream, kind, len(entries)), entries

    async def _read(self, store: Store, stream: str, start: int = 0) -> list[JsonObject]:
        """Read a stream. Damage cancels the whole tree, so catching the error cannot hide it."""
        try:
            is_ours = stream != control_stream(self.id)  # so it is still as it was listed
            header = self._manifest.listed(stream) if is_ours else None
            entries = await read_stream(store, stream, start, header=header)
            self._manifest.require(stream, start + len(entries))
            return entries
        except CorruptData as error:
            self._fail_with_parent(error)
            raise

    def _fail_with_parent(self, error: CorruptData) -> None:
        self._fail(error)
        if self._parent is not None:
            self._parent._fail(error)

    async def refresh(self) -> None:
        """Read what has been added to the control stream, and act on a cancel request."""
        if self.store is not None:
            start = len(self.control)
            added = await self._read(self.store, control_stream(self.id), start)
            self.control += added[len(self.control) - start :]  # another task may have been faster
            self._apply_cancel_request()

    def _apply_cancel_request(self) -> None:
        """Cancel if asked to. Only `close` marks the request handled, so it survives a crash."""
        if self._cancel_requested():
            self.cancellation.cancel(Cancelled(f"{self.id!r} was cancelled on request."))
        else:
            self._summary.control = len(self.control)

    def _cancel_requested(self) -> bool:
        return Control(self.id, self.control).cancelled_since(self._summary.control)

    async def _tick(self) -> None:
        if self._status == "running" and self._summary.run is not None:
            poll = self._held._policy.poll
            self.flush_soon()
            await self.refresh()
            await self._attribution.tick(poll)

    def flush_soon(self) -> None:
        """Flush when the caller next waits, including whatever it buffers until then."""
        self._flush_again = self._is_flushing
        if not self._is_flushing and self._failure is None and self._has_unsaved():
            self._begin_commit()

    async def flush(self) -> None:
        """Return once all buffered records are durable; raise if that can no longer happen."""
        if self.store is None:
            return
        if self._parent is not None:
            await self._parent.flush()
        wanted = self._commits + self._has_unsaved()
        while self._failure is None and self._durable < wanted:
            if not self._is_flushing:
                self._begin_commit()
            self._waiters.append(ended := asyncio.get_running_loop().create_future())
            await ended
        if self._failure is not None:
            raise copy(self._failure) from self._failure.__cause__

    @property
    def next_commit(self) -> int:
        """The number of the commit that will store what is buffered now."""
        return self._commits

    def is_durable(self, commit: int) -> bool:
        """Say whether a commit has been stored."""
        return commit < self._durable

    def _has_unsaved(self) -> bool:
        return self.store is not None and bool(
            self._dirty
            or self._events
            or self._commit_fields
            or self._stored_meter != (self._meter.usage, self._meter.reserved)
        )

    def _begin_commit(self) -> None:
        assert self.store is not None
        append_later(self.store, self._take_commit, self._lease, self._end_commit)
        self._is_flushing = True

    def _take_commit(self) -> list[Append] | None:
        try:
            return None if self._has_failed else self._take_buffered()
        except Conflict as conflict:
            self._conflict = conflict
            return []  # to check the lease, since a new owner's entries are no conflict
        except Exception as error:
            self._fail_writing(error)
            return None

    def _end_commit(self, error: BaseException | None) -> None:
        if (error := error or self._conflict) is not None:
            self._fail_writing(error)
        else:
            self._durable = self._commits
        self._is_flushing, waiters, self._waiters = False, self._waiters, []
        for ended in waiters:
            if not ended.done():
                ended.set_result(None)
        if self._flush_again:
            self.flush_soon()

    def _fail_writing(self, error: BaseException) -> None:
        if isinstance(error, StoreError):
            self._fail(error)
            return
        advice = error.message if isinstance(error, InvalidInput) else "Run it again."
        failure = StorageError(f"The store failed while {self.id!r} was writing. {advice}")
        failure.__cause__ = error
        self._fail(failure)

    def _take_buffered(self) -> list[Append]:
        for hook in self.before_commit:
            hook()
        self._count_spending_as_progress()
        summary, meter = self._summary, self._meter
        with self._lock:
            events, self._events = self._events, []
            summary.time = self._next_timestamp()
            if self._failures:
                self._commit_fields["failures"], self._failures = self._failures, []
        with meter._lock:
            self._stored_meter = meter.usage, meter.reserved
            summary.usage, summary.reserved = self._usage(), self._stored_meter[1]
            summary.billed_elsewhere = self._attribution.billed_elsewhere()
            if meter._forfeited._amounts != summary.forfeited._amounts:
                summary.forfeited = meter._forfeited
                self._commit_fields["forfeited"] = summary.forfeited.to_json()
            stored, attributed = summary.to_json(), self._attribution.take_appends()
        entry = self._packer.pack(events, summary.time, stored["usage"], self._commit_fields)
        head = Append(
            run_stream(self.id), self._commits, kind=self._kind, root=self.id, status=self._status
        )
        appends = [log._take_buffered(self.id, self._manifest) for log in self._dirty]
        self._manifest.end_commit(head, [encode_entry(entry)], stored)
        self._commits += 1
        self._dirty, self._commit_fields, self._flush_again = {}, {}, False
        return [head, *appends, *attributed]

    def _fail(self, error: RunweaveError) -> None:
        self._failure, self._has_failed = self._failure or error, True
        self.cancellation.cancel(error)

    def hold_until(self, work: asyncio.Future[Any]) -> None:
        """Keep the lease, even past the root's end, while abandoned work may still act."""
        self._holds.add(work)
        work.add_done_callback(self._holds.discard)

    async def close(
        self,
        status: str,
        *,
        waiting_for: Collection[str] = (),
        waits: Collection[Wait] = (),
        watcher: Watcher | None = None,
    ) -> None:
        """Store the last records and the status, then give up the lease.

        `waiting_for` (the ids of inbox items) and `waits` are what it ends on, if it waits.
        """
        self._ended = self.clock.monotonic()
        if status == "waiting":
            others = watcher.unfinished() if watcher else Waiting()
            every = Waiting(others.items, waits=(*waits, *others.waits))
            self._summary.waits = every.waits
            self._summary.wakes_at = earliest_deadline(every.items, every.waits)
        if self.store is None:
            return
        if self._refused and self._before is not None:
            status, found = self._before
            self._summary = replace(self._summary, name=found.name, limits=found.limits)
            self._summary.metadata_at = found.metadata_at
            self._summary.waits, self._summary.wakes_at = found.waits, found.wakes_at
            self._commit_fields["refused"] = True
        else:
            self._before, self._dirty = None, self._dirty | self._deferred
        self._status, self._commit_fields["status"] = status, status
        if status != "waiting":
            self._summary.control = len(self.control)
        elif self._kind == "key" and self._parent is not None:
            self._parent._awaited_keys[self.id] = self._control_at_start
        try:
            if status in ("completed", "waiting"):
                await self.flush()
        finally:
            await self._flush_and_release(watcher)
        if (self.control or waiting_for or waits) and not (self._refused and status == "waiting"):
            await self._check_late_answers(self.store, waiting_for, watcher)

    async def _flush_and_release(self, watcher: Watcher | None) -> None:
        try:
            with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
                if (parent := self._parent) is not None:
                    with suppress(StoreError):
                        await parent.flush()
                    self._parent = None  # a result is worth keeping even if the parent has failed
                await self.flush()
        finally:
            self._failure = self._failure or StorageError(f"{self.id!r} has ended.")
            await self._release()
            if watcher is not None and isinstance(self._failure, LeaseLost):
                with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
                    await watcher.lease_lost()

    async def _release(self) -> None:
        held = self._held
        del self._held  # with the next lines, so that an ended execution is in no cycle
        while self._logs:
            self._logs.pop()._execution = None
        try:
            await self._attribution.close()
        finally:
            await held._release_after(self._holds)

    async def _check_late_answers(
        self, store: Store, waiting_for: Collection[str], watcher: Watcher | None
    ) -> None:
        # The lease is free by now, so a later answer finds a waiting run and not a live one.
        with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
            self.control += await read_stream(store, control_stream(self.id), len(self.control))
            late = self.control[self._control_at_start :]
            for key, known in list(self._awaited_keys.items()):
                late += await read_stream(store, control_stream(key), known)
            if self._status == "waiting" and self._kind == "run":
                self._should_rerun = (
                    any(entry.get("item") in waiting_for for entry in late)
                    or self._cancel_requested()
                    or bool(watcher and watcher.was_signalled(self._control_at_start))
                )
            unseen = len(self.control) > self._summary.control
            # A job stays unread until a worker has looked, even if it was run by hand meanwhile.
            is_job = f"job:{self.id}" in self._manifest
            if self.control and not (self._should_rerun or unseen or is_job):
                await store.append([await seal(store, marked_read(self.id, len(self.control)))])
