"""`Runtime`: runs reactors until none has work left."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, Unpack, cast, overload

import anyio

from runweave.core import (
    Budget,
    BudgetExceeded,
    DeadlineExceeded,
    EventStream,
    InProgress,
    InvalidInput,
    Journal,
    Outcome,
    Run,
    RunOptions,
    Usage,
    Waiting,
    execute,
)
from runweave.core.extend import Send, block_on, unwrap_lone_error

from .._context.context import Context, graph_of
from .._context.progress import ProgressEvent
from .._errors import InvalidUse
from .._log.records import ArtifactEvent, Step
from .._reactors.calling import NO_REQUEST
from .._reactors.reactor import BoundReactor, Reactor
from .._sessions.session import RunSession, Session
from .cycle import Cycle, Settings, TurnStats
from .refresh import Redo, Refresh, note_versions
from .scheduler import Schedule
from .tracing import Tracers

Request = Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class TurnOutcome(Outcome[Context]):
    """How a turn ended. Its `output` is the context, and `status` is one of:

    - `completed`, or `completed_with_errors` if failures were isolated;
    - `waiting` for the items in `inbox`, or `deferred` by the scheduler;
    - `stopped` on request, or `failed`, which is seen only in `Runtime.outcome`;
    - `budget_exceeded`, `deadline_exceeded` or `iterations_exhausted`.
    """

    stats: TurnStats
    limit: str | None = None
    """The resource that ran out, such as `tokens`."""
    firing: tuple[str, ...] = ()
    """The reactors that still had work when `step` or `max_iterations` ended the turn."""


@dataclass(frozen=True, slots=True)
class Failure:
    """A reactor run that raised under `isolate_errors`. `error` is the kind, and never the text."""

    reactor: str
    event: ArtifactEvent | None
    error: str


class Runtime:
    """Runs reactors over a context, one generation at a time.

    With a `session` it is durable: after a crash, a new runtime on that session goes on from where
    this one stopped. `budget` is each turn's, unless the turn is given another.
    """

    def __init__(
        self,
        context: Context,
        reactors: Iterable[Reactor] = (),
        *,
        max_concurrency: int | None = None,
        session: Session | None = None,
        budget: Budget | None = None,
        tracer: Journal | Iterable[Journal] | None = None,
        scheduler: Schedule | None = None,
        isolate_errors: bool = False,
        on_reactor_error: Callable[[Reactor, ArtifactEvent, Exception], object] | None = None,
        session_save_policy: Literal["per_commit", "per_turn"] = "per_commit",
        on_conflict: Literal["raise", "retry"] = "raise",
    ) -> None:
        _choose("session_save_policy", session_save_policy, "per_commit", "per_turn")
        _choose("on_conflict", on_conflict, "raise", "retry")
        if (concurrency := 1 if max_concurrency is None else max_concurrency) < 1:
            raise InvalidInput(f"`max_concurrency` must be one or more, unlike {concurrency}.")
        if concurrency > 1 and getattr(context.resources.id_factory, "sequential", False):
            raise InvalidInput("Numbered ids would depend on timing. Drop them, or concurrency.")
        if session is not None and session.context is not context:
            raise InvalidInput("The session keeps another context. Pass `session.context`.")
        self.context = context
        self.outcome: TurnOutcome | None = None
        """How the last turn ended, even if it raised."""
        self._budget = budget
        tracers = tracer if isinstance(tracer, list | tuple) else [tracer] if tracer else []
        self._tracers = cast(list[Journal], list(tracers))
        self._cycle: Cycle | None = None
        per_commit, retry = session_save_policy == "per_commit", on_conflict == "retry"
        on_error, isolate = on_reactor_error, isolate_errors
        self._settings = Settings(
            context, concurrency, session, scheduler, isolate, on_error, per_commit, retry
        )
        for reactor in reactors:
            self.register(reactor)

    def register(self, reactor: Reactor) -> None:
        """Add a reactor, whose name must be new. Until `refresh` it sees only pending events.

        Results that another version of its code made become stale.
        """
        graph, reactors = graph_of(self.context), self._settings.reactors
        if (bound := BoundReactor(reactor, graph.types)).name in reactors:
            raise InvalidInput(f"Two reactors are named {bound.name!r}. Rename one.")
        reactors[bound.name] = graph.filters[bound.name] = bound
        if self._cycle is not None:
            self._cycle.stats.by_reactor[bound.name] = 0
        if not graph.busy:
            note_versions(graph, bound)

    @property
    def failures(self) -> list[Failure]:
        """The isolated failures that `retry_failed` would try again."""
        graph = graph_of(self.context)
        return [
            Failure(f.reactor, f.notices[-1].event(graph.types) if f.notices else None, f.error)
            for f in graph.state.failures
        ]

    def request_stop(self) -> None:
        """End the current turn as `stopped`, once the calls that are running have finished."""
        if self._cycle is not None:
            self._cycle.stopping = True

    async def run(
        self, *, request: Request = None, max_iterations: int = 1000, **options: Unpack[RunOptions]
    ) -> TurnOutcome:
        """Run generations until no work remains, at most `max_iterations` of them.

        `budget`, `timeout` and `request` hold for this turn only. What a producer raises reaches
        the caller, with `reactor` and `event` attached. Under a parent run, `Waiting` is raised
        once all other work is done, and so is a limit that is the parent's.
        """
        return await self._run(self._new_cycle(request, max_iterations), options)

    def run_sync(
        self, *, request: Request = None, max_iterations: int = 1000, **options: Unpack[RunOptions]
    ) -> TurnOutcome:
        """Do `run` from plain code."""
        session = self._settings.session
        return block_on(
            lambda: self.run(request=request, max_iterations=max_iterations, **options),
            store=options.get("store") or (session.store if session else None),
        )

    async def step(self, *, request: Request = None, **options: Unpack[RunOptions]) -> TurnOutcome:
        """Run one generation. The outcome's `firing` names the reactors that have more to do."""
        return await self._run(self._new_cycle(request, 1, single=True), options)

    @overload
    async def refresh(
        self, *, dry_run: Literal[True], **options: Unpack[RunOptions]
    ) -> list[Redo]: ...
    @overload
    async def refresh(
        self,
        *,
        dry_run: Literal[False] = False,
        request: Request = None,
        max_iterations: int = 1000,
        **options: Unpack[RunOptions],
    ) -> TurnOutcome: ...
    async def refresh(
        self,
        *,
        dry_run: bool = False,
        request: Request = None,
        max_iterations: int = 1000,
        **options: Unpack[RunOptions],
    ) -> TurnOutcome | list[Redo]:
        """Do `run`, and bring up to date what a plain turn leaves alone.

        That is every stale result, what rests on a source that has changed, the artifacts that a
        reactor added later has never seen, and derived results that were deleted. A `dry_run` only
        asks the sources, within the same budget, and lists those calls with their reasons.
        """
        cycle = self._new_cycle(request, max_iterations, refresh=True)
        work = Refresh(self.context, self._settings.reactors)
        if dry_run:
            return await work.describe(self._dry_run_options(options))
        work.request()
        return await self._run(cycle, options)

    async def retry_failed(
        self, *, request: Request = None, max_iterations: int = 1000, **options: Unpack[RunOptions]
    ) -> TurnOutcome:
        """Do `run`, with the isolated failures pending again for the reactors that raised."""
        cycle, state = self._new_cycle(request, max_iterations), graph_of(self.context).state
        if state.failures:
            state.apply(Step(retried=True))
        return await self._run(cycle, options)

    def stream(
        self, *, request: Request = None, max_iterations: int = 1000, **options: Unpack[RunOptions]
    ) -> EventStream[ProgressEvent]:
        """Do `run`, yielding `run_start`, every announcement, and then `run_end`.

        The data of `run_end` has `outcome`, `runs` and `duration`. Closing cancels the turn.
        """

        async def work(send: Send[ProgressEvent]) -> ProgressEvent:
            cycle = self._new_cycle(request, max_iterations)
            await send(ProgressEvent("run_start"))
            relay = _Relay(send)
            self.context._listeners[relay] = relay.put
            try:
                outcome = await relay.during(lambda: self._run(cycle, options))
            finally:
                del self.context._listeners[relay]
            data = {"outcome": outcome, "runs": cycle.stats.runs, "duration": cycle.stats.duration}
            return ProgressEvent("run_end", outcome.status, data)

        return EventStream(work)

    def _new_cycle(self, request: Request, generations: int, **mode: bool) -> Cycle:
        self._require_idle()
        if generations < 1:
            raise InvalidInput(f"`max_iterations` must be one or more, unlike {generations}.")
        for bound in self._settings.reactors.values():  # a merge may have brought other versions
            note_versions(graph_of(self.context), bound)
        frozen = MappingProxyType(dict(request)) if request else NO_REQUEST
        return Cycle(self._settings, frozen, generations, **mode)

    def _require_idle(self) -> None:
        if graph_of(self.context).busy:
            raise InvalidUse("This context is in a turn already. Wait for it to end.")

    async def _run(self, cycle: Cycle, given: RunOptions) -> TurnOutcome:
        self._require_idle()
        if unknown := given.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
        options = self._options(given)
        began, graph = time.monotonic(), graph_of(self.context)
        graph.busy, self._cycle = True, cycle
        status, left, limit = "failed", Waiting(), None
        try:
            status, left = await self._execute(cycle, options)
        except Waiting as waiting:
            status, left = "waiting", waiting
            raise
        except (BudgetExceeded, DeadlineExceeded) as error:
            if error in cycle.errors or not _ends_only_the_cycle(error, options):
                raise
            status, limit = error.kind, getattr(error, "resource", None)
        finally:
            graph.busy, self._cycle = False, None
            cycle.stats.duration = time.monotonic() - began
            parent, run = options.get("run"), cycle.run
            self.outcome = outcome = TurnOutcome(
                id=parent.execution.id if parent else options["id"],
                status=status,
                usage=run.usage if run else parent.usage if parent else Usage(),
                inbox=left.items,
                waits=left.waits,
                stats=cycle.stats,
                limit=limit,
                firing=cycle.firing,
                _output=self.context,
            )
        return outcome

    def _options(self, given: RunOptions) -> dict[str, Any]:
        """Choose where the cycle runs: under its session's run, or as a root run in a store."""
        options = {name: value for name, value in given.items() if value is not None}
        session, redactor = self._settings.session, self.context.resources.redactor
        if isinstance(session, RunSession):
            parent = cast(Run, options.setdefault("run", session.run))
            if parent.execution is not session.run.execution:
                raise InvalidInput("The session belongs to another run. Open it with `Session.of`.")
        if "run" not in options:
            store, id = (session.store, session.execution_id) if session else self.context._scratch
            options = {"store": store, "id": id} | options
        if self._budget is not None:
            options.setdefault("budget", self._budget)
        journals = [*self._tracers, *([options["journal"]] if "journal" in options else [])]
        if journals:
            lone = len(journals) == 1 and redactor is None
            options["journal"] = journals[0] if lone else Tracers(cast(Any, journals), redactor)
        return options

    def _dry_run_options(self, given: RunOptions) -> dict[str, Any]:
        """Give a turn's limits and payer, but not its record, which a dry run leaves alone."""
        options: dict[str, Any] = {"budget": self._budget}
        if isinstance(session := self._settings.session, RunSession):
            options["run"] = session.run
        elif session is not None and given.get("account") and not given.get("run"):
            options["store"] = session.store
        return options | {name: value for name, value in given.items() if value is not None}

    async def _execute(self, cycle: Cycle, options: dict[str, Any]) -> tuple[str, Waiting]:
        if not cycle.has_work():
            return "completed", Waiting()
        if (parent := options.get("run")) is not None:
            attached: Any = {"id": self._name(parent), "budget": Budget()} | options
            await execute(cycle, "context", **attached)
        elif (outcome := await self._as_root(cycle, options)).status == "waiting":
            return "waiting", Waiting(outcome.inbox, waits=outcome.waits)
        errors = cycle.status == "completed" and cycle.stats.errors
        return "completed_with_errors" if errors else cycle.status, Waiting()

    async def _as_root(self, cycle: Cycle, options: Mapping[str, Any]) -> Outcome[Any]:
        """Put the cycle's limits on a child run, because every cycle shares the root."""
        root: Any = dict(options)
        limits: Any = {name: root.pop(name, None) for name in ("budget", "timeout")}
        limits["budget"] = limits["budget"] or Budget()  # or the last turn's would be kept
        needs = [need for bound in self._settings.reactors.values() for need in bound.grant]

        async def work(run: Run) -> None:
            await execute(cycle, run=run, id=self._name(run), **limits)

        try:
            return await execute(work, "context", needs, **root)
        except InProgress as error:
            if (session := self._settings.session) is None or cycle.run is not None:
                raise
            raise await session._cursor.conflict(busy=True) from error

    def _name(self, parent: Run) -> str:
        """Name the cycle's run. The name never changes, so that stored calls are found again."""
        if (session := self._settings.session) is not None:
            return session.id
        key = (Runtime, parent.path)
        names: dict[Context, str] = parent.execution.shared.setdefault(key, {})
        return names.setdefault(self.context, f"context-{len(names) + 1}")


def _ends_only_the_cycle(error: Exception, options: Mapping[str, Any]) -> bool:
    """Say whether a limit is this cycle's own, and not an account's or the run's above it."""
    if isinstance(error, BudgetExceeded) and error.account is not None:
        return False
    if (parent := options.get("run")) is None:
        return True
    if isinstance(error, BudgetExceeded):
        return "budget" in options and not parent.meter.imposes(error)
    return not parent.cancellation.cancelled


def _choose(option: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise InvalidInput(f"`{option}` is {' or '.join(map(repr, choices))}, not {value!r}.")


class _Relay:
    """Forwards progress events to a stream's reader without blocking the reactors."""

    def __init__(self, send: Send[ProgressEvent]) -> None:
        self._send = send
        self._events: deque[ProgressEvent] = deque()
        self._more = asyncio.Event()
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def put(self, event: ProgressEvent) -> None:
        self._events.append(event)
        if threading.get_ident() == self._thread:
            self._more.set()
        else:
            self._loop.call_soon_threadsafe(self._more.set)

    async def during(self, work: Callable[[], Any]) -> TurnOutcome:
        try:
            with unwrap_lone_error():
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._pump)
                    outcome: TurnOutcome = await work()
                    tasks.cancel_scope.cancel()
        except Exception:
            await self._flush()
            raise
        await self._flush()
        return outcome

    async def _pump(self) -> None:
        while True:
            await self._more.wait()
            self._more.clear()
            await self._flush()

    async def _flush(self) -> None:
        if events := [self._events.popleft() for _ in range(len(self._events))]:
            await self._send(*events)
