"""The runtime: it wakes reactors until the context is at rest."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, Unpack, cast

import anyio

from runweave.core import (
    Budget,
    BudgetExceeded,
    DeadlineExceeded,
    EventStream,
    InboxItem,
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
from .._reactors.reactor import Reactor, Wiring
from .._sessions.session import RunSession, Session
from .cycle import Settings, Turn, TurnStats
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
        self._turn: Turn | None = None
        per_commit, retry = session_save_policy == "per_commit", on_conflict == "retry"
        self._settings = Settings(
            context,
            {},
            concurrency,
            session,
            scheduler,
            isolate_errors,
            on_reactor_error,
            per_commit,
            retry,
        )
        for reactor in reactors:
            self.register(reactor)

    def register(self, reactor: Reactor) -> None:
        """Add a reactor, whose name must be new. It sees only the events still pending."""
        graph, wirings = graph_of(self.context), self._settings.wirings
        if (wiring := Wiring(reactor, graph.types)).name in wirings:
            raise InvalidInput(f"Two reactors are named {wiring.name!r}. Rename one.")
        wirings[wiring.name] = graph.sieves[wiring.name] = wiring
        if self._turn is not None:
            self._turn.stats.by_reactor[wiring.name] = 0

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
        if self._turn is not None:
            self._turn.stopping = True

    async def run(
        self, *, request: Request = None, max_iterations: int = 1000, **options: Unpack[RunOptions]
    ) -> TurnOutcome:
        """Run generations until no work remains, at most `max_iterations` of them.

        `budget`, `timeout` and `request` hold for this turn only. What a producer raises reaches
        the caller, with `reactor` and `event` attached. Under a parent run, `Waiting` is raised
        once all other work is done, and so is a limit that is the parent's.
        """
        return await self._take(self._new(request, max_iterations), options)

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
        return await self._take(self._new(request, 1, single=True), options)

    async def refresh(
        self, *, request: Request = None, max_iterations: int = 1000, **options: Unpack[RunOptions]
    ) -> TurnOutcome:
        """Do `run`, also computing again, once each, the stale results that are not derived."""
        return await self._take(self._new(request, max_iterations, refresh=True), options)

    async def retry_failed(
        self, *, request: Request = None, max_iterations: int = 1000, **options: Unpack[RunOptions]
    ) -> TurnOutcome:
        """Do `run`, with the isolated failures pending again for the reactors that raised."""
        turn, state = self._new(request, max_iterations), graph_of(self.context).state
        if state.failures:
            state.apply(Step(retried=True))
        return await self._take(turn, options)

    def stream(
        self, *, request: Request = None, max_iterations: int = 1000, **options: Unpack[RunOptions]
    ) -> EventStream[ProgressEvent]:
        """Do `run`, yielding `run_start`, every announcement, and then `run_end`.

        The data of `run_end` has `outcome`, `runs` and `duration`. Closing cancels the turn.
        """

        async def work(send: Send[ProgressEvent]) -> ProgressEvent:
            turn = self._new(request, max_iterations)
            await send(ProgressEvent("run_start"))
            relay = _Relay(send)
            self.context._listeners[relay] = relay.put
            try:
                outcome = await relay.during(lambda: self._take(turn, options))
            finally:
                del self.context._listeners[relay]
            data = {"outcome": outcome, "runs": turn.stats.runs, "duration": turn.stats.duration}
            return ProgressEvent("run_end", outcome.status, data)

        return EventStream(work)

    def _new(self, request: Request, generations: int, **mode: bool) -> Turn:
        self._require_idle()
        if generations < 1:
            raise InvalidInput(f"`max_iterations` must be one or more, unlike {generations}.")
        frozen = MappingProxyType(dict(request)) if request else NO_REQUEST
        return Turn(self._settings, frozen, generations, **mode)

    def _require_idle(self) -> None:
        if graph_of(self.context).in_turn:
            raise InvalidUse("This context is in a turn already. Wait for it to end.")

    async def _take(self, turn: Turn, given: RunOptions) -> TurnOutcome:
        self._require_idle()
        if unknown := given.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
        options = self._options(given)
        began, graph = time.monotonic(), graph_of(self.context)
        graph.in_turn, self._turn = True, turn
        status, inbox, limit = "failed", tuple[InboxItem, ...](), None
        try:
            status, inbox = await self._execute(turn, options)
        except Waiting as waiting:
            status, inbox = "waiting", waiting.items
            raise
        except (BudgetExceeded, DeadlineExceeded) as error:
            if error in turn.errors or not _ends_only_the_turn(error, options):
                raise
            status, limit = error.kind, getattr(error, "resource", None)
        finally:
            graph.in_turn, self._turn = False, None
            turn.stats.duration = time.monotonic() - began
            parent, run = options.get("run"), turn.run
            self.outcome = outcome = TurnOutcome(
                id=parent.execution.id if parent else options["id"],
                status=status,
                usage=run.usage if run else parent.usage if parent else Usage(),
                inbox=inbox,
                stats=turn.stats,
                limit=limit,
                firing=turn.firing,
                _output=self.context,
            )
        return outcome

    def _options(self, given: RunOptions) -> dict[str, Any]:
        """Fill in where the turn runs: under its session's run, or as a root on some store."""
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

    async def _execute(
        self, turn: Turn, options: dict[str, Any]
    ) -> tuple[str, tuple[InboxItem, ...]]:
        if not turn.has_work():
            return "completed", ()
        if (parent := options.get("run")) is not None:
            attached: Any = {"id": self._name(parent), "budget": Budget()} | options
            await execute(turn, "context", **attached)
        elif (outcome := await self._as_root(turn, options)).status == "waiting":
            return "waiting", outcome.inbox
        errors = turn.status == "completed" and turn.stats.errors
        return "completed_with_errors" if errors else turn.status, ()

    async def _as_root(self, turn: Turn, options: Mapping[str, Any]) -> Outcome[Any]:
        """The root lasts from turn to turn, so the turn's own limits go on a child of it."""
        root: Any = dict(options)
        limits: Any = {name: root.pop(name, None) for name in ("budget", "timeout")}
        limits["budget"] = limits["budget"] or Budget()  # or the last turn's would be kept
        needs = [need for wiring in self._settings.wirings.values() for need in wiring.grant]

        async def work(run: Run) -> None:
            await execute(turn, run=run, id=self._name(run), **limits)

        try:
            return await execute(work, "context", needs, **root)
        except InProgress as error:
            if (session := self._settings.session) is None or turn.run is not None:
                raise
            raise await session._cursor.conflict(busy=True) from error

    def _name(self, parent: Run) -> str:
        """Give every turn of this context one name, so that its calls are found again."""
        if (session := self._settings.session) is not None:
            return session.id
        key = (Runtime, parent.path)
        names: dict[Context, str] = parent.execution.shared.setdefault(key, {})
        return names.setdefault(self.context, f"context-{len(names) + 1}")


def _ends_only_the_turn(error: Exception, options: Mapping[str, Any]) -> bool:
    """Say whether a limit is this cycle's own, and not that of the run above it."""
    if (parent := options.get("run")) is None:
        return True
    if isinstance(error, BudgetExceeded):
        return "budget" in options and not parent.meter.imposes(error)
    return not parent.cancellation.cancelled


def _choose(option: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise InvalidInput(f"`{option}` is {' or '.join(map(repr, choices))}, not {value!r}.")


class _Relay:
    """Carries announcements to a stream's reader, without ever holding up the turn."""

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
