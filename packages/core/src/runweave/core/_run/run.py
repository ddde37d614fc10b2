"""`Run`: a unit of work with a grant, a budget and a deadline."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any, ClassVar, Self, TypeVar, cast

from .._limits.budget import Budget, Usage
from .._limits.cancellation import Cancellation
from .._limits.grant import Grant, Grantable
from .._limits.meter import Meter, Owner, Reservation
from .._records.events import Capture, Journal
from .._storage.lease import Leasing
from .._storage.protocol import Store
from .._values.clock import SYSTEM_CLOCK, Clock
from .._values.errors import InvalidInput, RunweaveError, error_kind, require_namespace
from .._values.failure import Failure, KeepErrors
from .._values.ids import RunId, new_id, segment
from .._values.inbox import Waiting, single_ending_error, status_after
from .._values.json import JsonObject, copy_json
from .ambient import policies_for
from .child_budget import ChildBudget, open_child_budget
from .children import Children
from .execution import Execution
from .handover import EarlyStart, Handover
from .marks import Marks
from .milestones import Milestones
from .recorder import Recorder
from .state import NO_STATE, with_state
from .watcher import Watcher

P = TypeVar("P")
Journals = tuple[Journal, ...]

_NO_GRANT = Grant()
_DEFAULT_RULES: dict[type, Any] = {}  # shared by the runs that have no policies
_DURABLE: ContextVar["Run | None"] = ContextVar("runweave.durable_run", default=None)


class Run:
    """A unit of work, entered once with `async with`. Calling `Run(...)` makes a root.

    With a `store` the run is durable: entering it takes the lease on the execution `id` and
    restores its usage, so running again is resuming. With no `budget` it keeps the stored one, and
    `Budget()` lifts that. `policies` are values that packages look up by type, such as `Leasing` or
    `Capture`, and they hold for all descendants. So does `state`, which has the application's own
    values by name, for `State` parameters. Neither is stored.

    `account` names the account that it spends from, and `labels` mark it for search. Both are
    stored, so a resume keeps them: it may add to them, and cannot change them.

    A run that is cancelled, or runs out of time, is interrupted at its next await and raises
    `Cancelled`, `DeadlineExceeded` or `BudgetExceeded` at the end of its block. These and `Waiting`
    leave the block as themselves, even if a task group has wrapped them.
    """

    id: RunId
    parent: "Run | None"
    name: str
    path: str
    """The address below the root, which is empty for the root itself."""
    scope: str
    """Its path with `NAME~` for each name from `unique`, so it is the same after a restart."""
    _checkpointed: bool = False
    """Whether the work in it keeps a checkpoint, as an agent or a workflow does."""
    _task: "asyncio.Task[Any] | None" = None
    """The task that entered it, while it is open."""
    metadata: JsonObject
    state: Mapping[str, Any]
    """The values for `State` parameters: its own, and those of the runs above it."""
    execution: Execution
    cancellation: Cancellation
    meter: Meter
    """Charges, reservations, and this run's own share of the usage."""
    recorder: Recorder
    ids: Callable[[], str]
    """Makes the ids of runs, effects and invocations in this tree."""

    _DURABLE = _DURABLE  # which `runweave.effect` clears for code that is part of no run
    _state = "new"
    _loop: asyncio.AbstractEventLoop | None = None
    _owner: "Run | None" = None  # this run must end before its owner does
    _child_budget: ChildBudget | None = None
    _milestones: Milestones | None = None  # if anything listens
    _stop_timer: Callable[[], None] | None = None
    _is_open_early = False  # by `open_early`, and yet to be entered
    _root: "Run | None" = None  # None for a root, which would otherwise be a cycle
    _watcher: Watcher | None = None  # a root's, from its first call or its resume on
    _on_resume: ClassVar[Callable[["Run"], Awaitable[object]] | None] = None
    """Gives a resumed root its `Watcher`. It is set by `runweave.effect`."""

    def __init__(
        self,
        *,
        name: str = "run",
        id: str | None = None,
        store: Store | None = None,
        grant: Iterable[Grantable] = (),
        budget: Budget | None = None,
        timeout: float | None = None,
        journal: Journal | None = None,
        policies: Iterable[object] = (),
        state: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        account: str | None = None,
        labels: Mapping[str, str] | None = None,
        clock: Clock = SYSTEM_CLOCK,
        ids: Callable[[], str] = new_id,
    ) -> None:
        self.parent, self.path, self.scope, self.ids = None, "", "", ids
        self._grant = grant if isinstance(grant, Grant) else Grant(grant)
        self._policies = policies_for(self, policies)
        self._rules: dict[type, Any] = {} if self._policies else _DEFAULT_RULES
        self.state = with_state(NO_STATE, state)
        self._prepare(name, budget, metadata)
        self.cancellation = Cancellation(timeout=timeout, clock=clock)
        self._make_execution(id, store, () if journal is None else (journal,))
        if account is not None or labels is not None:
            self.execution._attribution.marks = Marks.checked(account, labels)

    def _make_execution(self, id: str | None, store: Store | None, journals: Journals) -> None:
        id, above = self.id if id is None else id, self._owner
        owner = Owner(self.id, id, self.name if id == self.id else id)
        self.meter = Meter(self._budget, parent=above.meter if above else None, owner=owner)
        self.execution = Execution(
            id, store, self.cancellation, self.meter, after=above.execution if above else None
        )
        self.recorder = Recorder(self.execution, self.id, None, journals)
        self.meter._notify = self._charged if self.recorder.on else None

    def child(
        self,
        name: str | None = None,
        *,
        grant: Iterable[Grantable] = _NO_GRANT,
        budget: Budget | None = None,
        reservation: Reservation | None = None,
        timeout: float | None = None,
        journal: Journal | None = None,
        policies: Iterable[object] = (),
        state: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        quiet: bool = False,
        at: str | None = None,
    ) -> "Run":
        """Make a run below this one, holding exactly `grant`; anything more raises `Escalation`.

        `name` extends the address, so it must be the same after a restart (see `segment` and
        `unique`). `budget` and `timeout` can only tighten, and no restart resets the budget.
        `journal` is an added observer.
        A `quiet` child's events are stored only if it makes an effect, waits or fails.
        `at` is the path that was stored for this work, and replaces the one that `name` gives.
        """
        if reservation is not None and not reservation._is_within(self.meter):
            raise InvalidInput(
                "The reservation belongs to another run, so it would get round this one's budget. "
                "Reserve from this run's meter."
            )
        child = Run.__new__(Run)
        child.parent, child._root, child.ids = self, self.root, self.ids
        child._grant = self._grant.narrow(grant)
        own = tuple(policies)
        child._policies, child._rules = own + self._policies, {} if own else self._rules
        child.state = with_state(self.state, state)
        child._prepare(name or self.unique("run"), budget, metadata)
        child.path = child.scope = self.below(child.name) if at is None else at
        if at is None:
            part = self._numbered.get(child.name, child.name)
            child.scope = f"{self.scope}/{part}" if self.scope else part
        child.cancellation = self.cancellation.child(timeout=timeout)
        above = cast(Owner, self.meter._owner)
        owner = Owner(child.id, above.execution_id, above.title, child.path)
        child.meter = Meter(budget, parent=reservation or self.meter, owner=owner)
        child.execution = self.execution
        journals = self.recorder._journals
        if journal is not None and journal not in journals:
            journals += (journal,)
        child.recorder = Recorder(self.execution, child.id, self.recorder, journals, quiet=quiet)
        child.meter._notify = child._charged if child.recorder.on else None
        child._owner = self
        return child

    def spawn(
        self,
        name: str,
        *,
        id: str | None = None,
        grant: Iterable[Grantable] = _NO_GRANT,
        policies: Iterable[object] = (),
        metadata: Mapping[str, Any] | None = None,
        account: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> "Run":
        """Make the root of a new execution, held to this run's grant, budget, deadline and block.

        It has this run's store, journals, policies, account and labels, and those given. This run
        keeps nothing of it but its usage, which suits a server that lives for weeks.
        """
        run = Run(
            name=name,
            grant=self._grant.narrow(grant),
            policies=(*policies, *self._policies),
            state=self.state,
            metadata=metadata,
            ids=self.ids,
        )
        run._owner = self
        run.cancellation = self.cancellation.child()
        run._make_execution(id, self.store, self.recorder._journals)
        run.execution._attribution.marks = self.execution._attribution.marks.joined(
            Marks.checked(account, labels), self.execution.id
        )
        return run

    def _prepare(
        self, name: str, budget: Budget | None, metadata: Mapping[str, Any] | None
    ) -> None:
        self.id = RunId(self.ids())
        self.name = name
        self.metadata = copy_json(dict(metadata), "The run's metadata") if metadata else {}
        self._budget = budget
        self._names: dict[str, int] = {}
        self._numbered: dict[str, str] = {}
        self._children = Children()

    def __repr__(self) -> str:
        return f"<Run {self.address}>"

    @property
    def root(self) -> "Run":
        """The run at the top of its tree."""
        return self._root or self

    @property
    def grant(self) -> Grant:
        """What this run may use, which never changes."""
        return self._grant

    @property
    def store(self) -> Store | None:
        """Where the whole tree is kept, or None if it is not durable."""
        return self.execution.store

    @property
    def account(self) -> str | None:
        """The account that the whole tree spends from. A stored one is known once it is open."""
        return self.execution._attribution.marks.account

    @property
    def labels(self) -> dict[str, str]:
        """The labels of the whole tree, with the stored ones once it is open."""
        return dict(self.execution._attribution.marks.labels)

    @property
    def address(self) -> str:
        """The execution id and the names down to this run, as in `ticket-77/research`."""
        root = segment(self.execution.id)
        return f"{root}/{self.path}" if self.path else root

    @property
    def usage(self) -> Usage:
        """What the whole tree has spent, over all its resumes."""
        return self.execution._usage()

    def below(self, name: str) -> str:
        """Give the path of something that this run names."""
        return f"{self.path}/{name}" if self.path else name

    def unique(self, name: str) -> str:
        """Give `name`, then `name~2` and so on. Ask in the same order after a restart."""
        count = self._names[name] = self._names.get(name, 0) + 1
        given = segment(name) if count == 1 else f"{segment(name)}~{count}"
        self._numbered[given] = f"{segment(name)}~"
        return given

    @staticmethod
    def _durable_around() -> "Run | None":
        """Give the durable root whose block the calling code is in, if there is one."""
        run = _DURABLE.get()
        return run if run is not None and run._state == "open" else None

    def policy(self, kind: type[P]) -> P | None:
        """Give the nearest policy of a type: this run's, else its parent's, and so on."""
        for policy in self._policies:
            if isinstance(policy, kind):
                return policy
        return None

    def policies(self, kind: type[P]) -> list[P]:
        """Give every policy of a type from here to the root, for rules that no child may lift."""
        if not self._policies:
            return []
        return [policy for policy in self._policies if isinstance(policy, kind)]

    def _rules_of(self, kind: type[P]) -> P:
        """Give `kind(run)`, a package's view of the policies, made once for all who share them."""
        if (rules := self._rules.get(kind)) is None:
            rules = self._rules[kind] = kind(self)  # type: ignore[call-arg]
        return rules

    def cancel(self) -> None:
        """Cancel this run and its descendants, from any task or thread."""
        self.cancellation.cancel()

    def check(self) -> None:
        """Raise if no more work may start: the run is not open, is cancelled or is overdue."""
        if self._state != "open":
            raise InvalidInput(f"{self!r} is not open. Do its work inside `async with run:`.")
        if (reason := self.cancellation.reason) is not None:
            raise reason

    def _check_loop(self) -> None:
        """Raise `InvalidInput` if the caller is on another event loop than the run."""
        if self._loop not in (None, asyncio.get_running_loop()):
            raise InvalidInput(
                f"{self!r} belongs to another event loop, so `run_sync` cannot work below it. Make "
                "the calling function async, and await `run` there."
            )

    def emit(self, namespace: str, name: str, payload: Mapping[str, Any] | None = None) -> None:
        """Journal an event of the application's own, such as `("myapp.billing", "charged")`."""
        require_namespace(namespace, "The event namespace")
        if namespace.startswith("runweave.") or "/" in namespace:
            raise InvalidInput(f"The namespace {namespace!r} is reserved. Use one of your own.")
        self.recorder.record(f"{namespace}/{name}", copy_json(dict(payload or {}), "The payload"))

    async def flush(self) -> None:
        """Return once all records are durable, and the account, if any, covers all charges."""
        await self.execution.flush()
        if self.execution._attribution.marks.account is not None:
            await self.meter.cover()

    def _charged(self) -> None:
        if self.recorder.on:
            self.recorder.record("budget.updated", self.root.meter._used_json())

    async def __aenter__(self) -> Self:
        if not self._is_open_early:
            await self._open()
        self._is_open_early, self._guard = False, self.cancellation.guard()
        try:
            self._guard.__enter__()
        except BaseException as error:
            await self._finish(error)
            raise
        return self

    async def _open(self) -> None:
        if self._state != "new":
            raise InvalidInput(f"{self!r} can be entered only once. Make a new run.")
        spent = await open_child_budget(self, self._budget, self.child) if self.parent else None
        if self._owner is not None:
            self._owner.check()
        if self.parent is None:
            self.cancellation.check()
            with nullcontext() if self.store is None else self.cancellation.guard():
                self._budget = await self.execution.open(
                    self.id,
                    name=self.name,
                    policy=self.policy(Leasing),
                    budget=self._budget,
                    metadata=self.metadata,
                )
            if self._owner is not None and self._owner._state != "open":
                self.cancel()
        if self._owner is not None:
            self._owner._children.add(self)
        self._state, self._loop = "open", asyncio.get_running_loop()
        self._task = asyncio.current_task()
        try:
            await self._notify_watcher()
            if spent is not None:
                self._child_budget = ChildBudget(self, self.meter, spent, self._budget)
                self._budget = self._child_budget.budget
            self._start()
            if self.parent is None:
                if self.policy(EarlyStart) and self._owner is None and self.account is None:
                    self._loop.call_later(EarlyStart.DELAY, self.execution.flush_soon)
                else:
                    await self.flush()
                self.meter.check()
        except BaseException as error:
            await self._finish(error)
            raise

    async def _notify_watcher(self) -> None:
        execution = self.execution
        if self.parent is not None:
            if (watcher := self.root._watcher) is not None:
                watcher.entered(self.path, self.scope)
        elif self.store is not None:
            self._around = Run._durable_around()
            _DURABLE.set(self)
            if (handover := self.policy(Handover)) is not None:
                await handover._opened(execution)
            if execution.continues and Run._on_resume is not None:
                await Run._on_resume(self)

    def _start(self) -> None:
        data: JsonObject = {"name": self.name}
        if self.parent is None and self.store is not None:
            data["checkpoint"] = self.execution.id
            if self.execution.continues:
                data["continues"] = self.execution.continues
        if self.recorder.on:  # which it is if its parent's is
            above = self.parent.recorder if self.parent else None
            self._milestones = Milestones(self.recorder, above)
            self._milestones.start(self.id, data)
        if self._budget and (limit := self._budget.limit("duration")) is not None:
            spent, clock = (self._child_budget or self.usage).duration, self.cancellation.clock
            error = self.meter._exceeded("duration", max(limit, spent))
            if spent >= limit:
                raise error
            when = clock.monotonic() + limit - spent
            self._stop_timer = clock.call_at(when, lambda: self.cancellation.cancel(error))

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self._guard.__exit__(kind, error, traceback)
            if error is None:
                self.cancellation.check()
                if (watcher := self.root._watcher) is not None:
                    watcher.completing(self.path)
        except BaseException as stopped:
            await self._finish(stopped)
            raise
        if isinstance(error, ExceptionGroup) and (ending := single_ending_error(error)) is not None:
            await self._finish(ending)
            raise ending from ending.__cause__
        await self._finish(error)
        watcher = self.root._watcher
        if error and watcher and (leaving := watcher.escaping(self.path, error)) is not error:
            raise leaving from error.__cause__

    async def _finish(self, error: BaseException | None) -> None:
        self._state, self._task = "closed", None
        if _DURABLE.get() is self:
            _DURABLE.set(self._around)
        if self._stop_timer:
            self._stop_timer()
        if isinstance(error, asyncio.CancelledError):
            error = self.cancellation.reason or error
        handover, stored = None if self.parent else self.policy(Handover), error
        try:
            try:
                await self._children.stop(self.cancellation)
            finally:
                stored = handover._as_stored(self.execution, error) if handover and error else error
                self._end(status_after(stored), stored)
        finally:
            await self._close(error, stored)

    async def _close(self, error: BaseException | None, stored: BaseException | None) -> None:
        try:
            if self._child_budget is not None:
                self._child_budget.close()
            if self.parent is None:
                if self._watcher is not None:
                    self._watcher.ending(error)
                await self.execution.close(
                    status_after(stored),
                    waiting_for={i.id for i in stored.items} if isinstance(stored, Waiting) else (),
                    waits=stored.waits if isinstance(stored, Waiting) else (),
                    watcher=self._watcher,
                )
        finally:
            # A late charge is reported by the parent, so that an ended run is in no cycle.
            self.meter._notify = self.parent.meter._notify if self.parent else None
            if self._owner is not None:
                self._owner._children.discard(self)

    def _describe_failure(self, error: BaseException) -> Failure | None:
        """Give what this run's policies let its store keep of an error, if it has a store."""
        keep = self.policy(KeepErrors) or ((capture := self.policy(Capture)) and capture.errors)
        return None if self.store is None else Failure.of(error, keep_text=bool(keep))

    def _end(self, status: str, error: BaseException | None) -> None:
        data: JsonObject = {}
        failure = None
        if error is not None and status == "failed":
            data["error"], failure = error_kind(error), self._describe_failure(error)
            if (capture := self.policy(Capture)) and capture.errors:
                data["message"] = str(error)
        if self.parent is None and self.execution._mark_if_refused(error):
            data["refused"] = True
        elif self.parent is None:
            self.execution._summary.failure = failure
        # A failing journal must not hide the error that is already on its way.
        if self._milestones is not None:
            with suppress(RunweaveError) if error else nullcontext():
                self._milestones.end(status, data, failure)
