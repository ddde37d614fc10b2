"""Making the producer calls of one reactor run, each in a quiet child run at a stable address."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any

from pydantic import BaseModel

from runweave.core import HARMLESS, Run, Usage, Waiting, digest, segment
from runweave.effect import EffectGuard, EffectRequest, retry_later

from .._context.artifact import Artifact
from .._context.context import Context
from .._edit.changes import Changes
from .._edit.patch import Patch
from .._errors import UnkeyedWrite, WrongType
from .._log.records import ArtifactEvent, Call, EventType, Notice, Version
from .._log.tracking import CURRENT, Group, Reads, apart
from .._log.types import codec_of
from .._reactors.produce import ProduceCall
from .._reactors.reactor import ACTIVE, Reactor, Role, Wiring
from .checkpoint import Flight, Unfinished
from .planner import Job, events_for

_ONE_RUN = Usage(counters={"runweave.reactor_runs": 1})
NO_REQUEST: Mapping[str, Any] = MappingProxyType({})


@dataclass(slots=True)
class Made:
    """A call that has returned and is yet to commit."""

    call: Call
    seen: Mapping[str, Version | None]
    changes: Changes | None
    supersedes: Sequence[Call]


@dataclass(slots=True)
class Caller:
    """Runs the jobs of one generation."""

    context: Context
    run: Run
    unfinished: Unfinished
    request: Mapping[str, Any]
    made: dict[Job, list[Made]] = field(default_factory=dict)
    superseding: set[Job] = field(default_factory=set)
    """The jobs that replaced an unfinished call, and so stand for its trigger's later events."""
    _numbers: dict[str, int] = field(default_factory=dict)

    async def perform(self, job: Job) -> None:
        work = _Work(self, job)
        own = job.wiring.own
        if job.after in self.superseding and job.again is None:
            self.superseding.add(job)
        elif own is not None:
            first = job.again is None
            token = ACTIVE.set((job.reactor, self.context, work.produce if first else _nothing))
            try:
                await (work.call(own) if first else work.produce())
            finally:
                ACTIVE.reset(token)
        else:
            await work.produce()
        for role in job.retire:
            await work.retire(role)
        self.made[job] = work.made

    def next_number(self, slot: str) -> int:
        last = self.context._graph.state.calls.get(slot)
        return self._numbers.get(slot) or (last.number + 1 if last else 0)


async def _nothing() -> None:
    """Stands for `execute` when an overridden `run` is refreshed: producers are due apart."""


class _Work:
    __slots__ = ("_caller", "_charged", "_inputs", "_job", "made")

    def __init__(self, caller: Caller, job: Job) -> None:
        self._caller, self._job = caller, job
        self._charged = False
        self._inputs: tuple[list[Artifact[Any]], Reads] | None = None
        self.made: list[Made] = []

    async def produce(self) -> None:
        for role in self._job.roles:
            await self.call(role)

    async def retire(self, role: Role) -> None:
        slot, job = role.prefix + self._job.subject, self._job
        earlier = (job.again or {})[slot]
        number, unfinished = self._caller.unfinished.find(slot, self._caller.next_number(slot))
        if unfinished is not None:
            await self._caller.unfinished.replace(f"{slot}/{number}")
        call = Call(slot, number, job.wiring.name, role.name, None, {}, retired=True)
        call.salt = earlier[0].salt
        self.made.append(Made(call, {}, None, earlier))

    async def call(self, role: Role) -> None:
        caller, job, graph = self._caller, self._job, self._caller.context._graph
        slot, events = role.prefix + job.subject, events_for(role, job, caller.context)
        folded = job.subject.startswith("~") and not role.derived
        mark = digest([event.artifact_id for event in events])[:16] if folded else None
        number, replaces = caller.next_number(slot), False
        if caller.unfinished.notes:
            number, replaces = await caller.unfinished.place(slot, number, mark)
        if replaces:
            caller.superseding.add(job)
        prior = graph.state.calls.get(slot)
        replaces = replaces or job.again is not None or (role.derived and prior is not None)
        reads = Reads(graph)
        flight = Flight(f"{slot}/{number}", reads, mark)
        guard = EffectGuard(partial(self._guard, flight, replaces))
        run = caller.run.child(flight.name, grant=job.wiring.grant, policies=(guard,), quiet=True)
        record = Call(slot, number, job.wiring.name, role.name, None, {}, derived=role.derived)
        call = self._prepare(role, events, record, prior, reads, run)
        token = CURRENT.set(reads)
        caller.unfinished.flying.add(flight)
        try:
            async with run:
                self._begin(run, role, call)
                _accept(await role.produce(call), call.changes, role)
        except Waiting:
            caller.unfinished.note(flight, acted=True)
            raise
        except BaseException as error:
            retry_later(run, error)
            raise
        finally:
            caller.unfinished.flying.discard(flight)
            CURRENT.reset(token)
            reads.open, call.changes._closed = False, True
        caller._numbers[slot] = number + 1
        record.reads = {id: seen.number if seen else None for id, seen in reads.seen.items()}
        record.queries, record.named = tuple(reads.queries), tuple(call.changes._named)
        self.made.append(Made(record, reads.seen, call.changes, (job.again or {}).get(slot, ())))

    def _prepare(
        self,
        role: Role,
        events: list[ArtifactEvent],
        record: Call,
        prior: Call | None,
        reads: Reads,
        run: Run,
    ) -> ProduceCall:
        context, job = self._caller.context, self._job
        graph, seed = context._graph, record.slot
        record.under = self._caller.run.path
        record.cause = notice_of(events[-1]) if events else None
        if not role.derived:
            record.salt = prior.salt if prior else graph.state.notes.get("lineage", "")
            last = events[-1].artifact_id if events and job.subject == "~all" else ""
            seed = f"{seed}/{record.salt}/{last}"
        call = ProduceCall()
        call.context, call.run, call.request = context, run, self._caller.request
        call.events, call.key, call._inputs = events, job.key, partial(self._collect, reads)
        factory, previous = context.resources.id_factory, prior if job.again else None
        call.changes = Changes(
            graph, seed, factory=factory, admit=job.wiring.admit, previous=previous
        )
        reads.run, reads.changes = run, call.changes
        if job.key is not None:
            reads.group = Group(job.wiring.name, job.key, job.wiring.correlated)
        return call

    def _begin(self, run: Run, role: Role, call: ProduceCall) -> None:
        context, job, event = self._caller.context, self._job, call.event
        if run.recorder.on:
            data = {"reactor": job.wiring.name, "producer": role.name}
            run.recorder.record("runweave.context/called", data)
        if not self._charged:
            self._charged = True
            run.meter.charge(_ONE_RUN)
        call.trigger = None
        if event is None:
            return
        graph = context._graph
        # A derived call for many events has no one trigger, so only looking at it is a read.
        shared = role.derived and job.subject.startswith("~")
        version = (graph.state.live if shared else graph.read)(event.artifact_id)
        if version is not None and event.type is not EventType.ARTIFACT_DELETED:
            call.trigger = Artifact(version, graph.types, context)
        for consume in job.wiring.correlated if shared and job.key is not None else ():
            consume._depend(context, job.wiring.name, job.key)

    def _collect(self, reads: Reads) -> list[Artifact[Any]]:
        if self._inputs is None:
            with apart(reads.owner) as own:
                self._inputs = self._job.reactor.collect_inputs(self._caller.context), own
        if self._inputs[1] not in reads.absorbed:
            reads.absorbed += (self._inputs[1],)
            reads.absorb(self._inputs[1])
        return self._inputs[0]

    def _guard(self, flight: Flight, replaces: bool, request: EffectRequest, address: str) -> None:
        writes = request.capability.effect not in HARMLESS
        if replaces and writes and request.key is None and request.kind in ("tool", "extension"):
            raise UnkeyedWrite(
                f"{request.capability.name!r} was asked for at {address}, by a call that replaces "
                "an earlier one, so it could happen twice. Give the tool a key of its own, such as "
                "an order number."
            )
        self._caller.unfinished.note(flight, acted=True)


def notice_of(event: ArtifactEvent) -> Notice:
    model = event.artifact_type
    name = model if isinstance(model, str) else codec_of(model).kind.name
    return Notice(event.type, name, event.artifact_id, event.version)


def _accept(result: Any, changes: Changes, role: Role) -> None:
    """Plan what a producer returned."""
    for item in result if isinstance(result, list | tuple) else (result,):
        if isinstance(item, BaseModel):
            changes.create(item)
        elif isinstance(item, Patch):
            for operation in item:
                changes.add(operation)
        elif not (item is None or item is changes or getattr(item, "_changes", None) is changes):
            raise WrongType(
                f"The producer {role.name!r} returned a {type(item).__name__}. Return a model, a "
                "list of them, a Patch or None."
            )


async def rehearse(reactor: Reactor, context: Context, event: ArtifactEvent | None) -> Patch:
    """Call a reactor's producers outside any runtime, and give what they planned."""
    wiring = Wiring(reactor, context._graph.types)
    subject = segment(event.artifact_id) if event else "~none"
    job = Job(reactor, [event] if event else [], wiring, subject, [])
    job.roles = [
        role
        for role in wiring.roles.values()
        if role.reacts_to is None or (event and events_for(role, job, context))
    ]
    async with Run(name=reactor.name, grant=wiring.grant) as run:
        work = _Work(
            Caller(context, run, await Unfinished.open(run, context._graph), NO_REQUEST), job
        )
        await work.produce()
    return Patch().merge(*(made.changes.to_patch() for made in work.made if made.changes))
