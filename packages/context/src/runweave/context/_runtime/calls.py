"""Making the producer calls of one reactor run, each in a quiet child run at a stable address."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from runweave.core import Run, Waiting, digest
from runweave.effect import EffectGuard, EffectRequest, retry_later

from .._context.context import Context, graph_of
from .._edit.changes import Changes
from .._log.records import ArtifactEvent, Call, Notice, Version
from .._log.tracking import Group
from .._log.types import codec_of
from .._reactors.calling import CallFactory, Role, require_key
from .._reactors.produce import ActiveCall
from .._reactors.reactor import ACTIVE
from .checkpoint import Flight, Unfinished
from .planner import Job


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
        last = graph_of(self.context).state.calls.get(slot)
        return self._numbers.get(slot) or (last.number + 1 if last else 0)


async def _nothing() -> None:
    """Stands for `execute` when an overridden `run` is refreshed: producers are due apart."""


class _Work:
    __slots__ = ("_caller", "_factory", "_job", "made")

    def __init__(self, caller: Caller, job: Job) -> None:
        self._caller, self._job = caller, job
        wiring, collect = job.wiring, job.reactor.collect_inputs
        group = None if job.key is None else Group(wiring.name, job.key, wiring.correlated)
        self._factory = CallFactory(caller.context, wiring.producers, job.subject, collect, group)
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
        caller, job, graph = self._caller, self._job, graph_of(self._caller.context)
        slot, events = role.prefix + job.subject, job.events_for(role, caller.context)
        folded = job.subject.startswith("~") and not role.derived
        mark = digest([event.artifact_id for event in events])[:16] if folded else None
        number, replaces = caller.next_number(slot), False
        if caller.unfinished.notes:
            number, replaces = await caller.unfinished.place(slot, number, mark)
        if replaces:
            caller.superseding.add(job)
        prior = graph.state.calls.get(slot)
        replaces = replaces or job.again is not None or (role.derived and prior is not None)
        reads = ActiveCall(graph)
        flight = Flight(f"{slot}/{number}", reads, mark)
        guard = EffectGuard(partial(self._guard, flight, replaces))
        run = caller.run.child(flight.name, grant=job.wiring.grant, policies=(guard,), quiet=True)
        record = Call(slot, number, job.wiring.name, role.name, None, {}, derived=role.derived)
        record.under, record.salt = caller.run.path, self._factory.salt(role, prior)
        record.cause = notice_of(events[-1]) if events else None
        call = self._factory.build(role, events, reads, run, again=bool(job.again))
        call.request = caller.request
        caller.unfinished.flying.add(flight)
        try:
            with reads:
                async with run:
                    await self._factory.invoke(role, call)
        except Waiting:
            caller.unfinished.note(flight, acted=True)
            raise
        except BaseException as error:
            retry_later(run, error)
            raise
        finally:
            caller.unfinished.flying.discard(flight)
        caller._numbers[slot] = number + 1
        record.reads = {id: seen.number if seen else None for id, seen in reads.seen.items()}
        record.queries, record.named = tuple(reads.queries), tuple(call.changes._named)
        self.made.append(Made(record, reads.seen, call.changes, (job.again or {}).get(slot, ())))

    def _guard(self, flight: Flight, replaces: bool, request: EffectRequest, address: str) -> None:
        if replaces:
            require_key(request, address)
        self._caller.unfinished.note(flight, acted=True)


def notice_of(event: ArtifactEvent) -> Notice:
    model = event.artifact_type
    name = model if isinstance(model, str) else codec_of(model).kind.name
    return Notice(event.type, name, event.artifact_id, event.version)
