"""Deciding what a generation runs. Nothing here waits or writes.

An event makes the first call of a derived producer. Every later one is made because its slot is
due, and only once what it read is settled, so that it runs once however the change reaches it.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from runweave.core.extend import segment

from .._context.context import Context, graph_of
from .._log.records import ArtifactEvent, Call, EventType, Notice
from .._log.state import QUESTION
from .._reactors.calling import ALL, Role
from .._reactors.consume import KEY, KeyedTrigger, Trigger, concerns, keyed
from .._reactors.reactor import Reactor, Wiring

_DELETED = EventType.ARTIFACT_DELETED


@dataclass(slots=True, eq=False, repr=False)
class ReactorRun:
    """One reactor's part in a generation, as a scheduler sees it."""

    reactor: Reactor
    events: list[ArtifactEvent]
    """The event that woke it, or all of them if it is debounced."""

    @property
    def event(self) -> ArtifactEvent:
        """The last of its events."""
        return self.events[-1]

    @property
    def answers_question(self) -> bool:
        """Whether a person's answer is what woke it."""
        return any(
            event.type is EventType.ARTIFACT_UPDATED
            and getattr(event.artifact_type, "__name__", "") == QUESTION
            for event in self.events
        )

    def __repr__(self) -> str:
        return f"<ReactorRun {self.reactor.name} for {self.event.artifact_id!r}>"


@dataclass(slots=True, eq=False, repr=False)
class Job(ReactorRun):
    wiring: Wiring
    subject: str
    positions: list[int]
    """Its events' places in the queue; none for calls that are due."""
    roles: Sequence[Role] = ()
    key: Hashable = None
    again: Mapping[str, Sequence[Call]] | None = None
    """For calls that are due: by slot, the earlier calls whose outputs they take over."""
    retire: Sequence[Role] = ()
    after: "Job | None" = None
    """An earlier job of this generation with the same reactor and subject."""
    state: Literal["ready", "running", "finished", "waiting", "failed", "put off"] = "ready"
    error: Exception | None = None

    @property
    def identity(self) -> tuple[str, str, bool]:
        return self.wiring.name, self.subject, self.again is None

    def events_for(self, role: Role, context: Context) -> list[ArtifactEvent]:
        return role.select(self.events, context) if self.again is None else self.events


@dataclass(slots=True)
class Agenda:
    context: Context
    wirings: Mapping[str, Wiring]
    parked: Callable[[Job], bool]
    """Says that a job has waited in this turn, and that nothing it read has changed since."""
    undermined: Callable[[Job], bool]
    """Says that a job would resume on top of something that is about to be computed again."""
    refreshed: set[str] | None = None
    """While refreshing: the slots that have had their turn."""
    jobs: list[Job] = field(default_factory=list)
    """Every match, whether or not it is to run now."""
    end: int = 0
    """The position of the first event that came too late to be matched."""
    woke: bool = False
    """Whether any event matched a reactor."""
    _begun: set[str] = field(default_factory=set)
    _keys: dict[str, dict[str, Hashable]] = field(default_factory=dict)
    """By reactor: its complete keys, by subject."""
    _latest: dict[str, ArtifactEvent] = field(default_factory=dict)

    def draw_up(self) -> list[Job]:
        """Give the jobs to run now, in order. One whose condition raised has that as its error."""
        due, self.end = self._due(), graph_of(self.context).state.position
        matches = self._match()
        self.jobs = [job for job in matches if self._cast(job, due)]
        self.jobs += self._reruns(due)
        self.woke = bool(matches or self.jobs)
        tiers: dict[int, list[Job]] = {}
        for job in self.jobs:
            if not self.parked(job):
                tiers.setdefault(self._tier(job), []).append(job)
        return sorted(tiers[min(tiers)], key=lambda job: job.reactor.priority) if tiers else []

    def _tier(self, job: Job) -> int:
        """Rank by how likely other work is to change what a job reads. The lowest rank runs."""
        if job.again is None or not job.roles:
            return 3 if self.undermined(job) else 0
        state, only = graph_of(self.context).state, self.refreshed is None
        calls = [call for calls in job.again.values() for call in calls]
        if any(state.reads_stale(call, only_derived=only) for call in calls):
            return 2
        return 3 if self.undermined(job) else int(any(call.queries for call in calls))

    def _match(self) -> list[Job]:
        graph, folded = graph_of(self.context), dict[tuple[str, str], Job]()
        state, jobs = graph.state, list[Job]()
        for position, notice in list(state.queue.items()):
            event, owed = notice.event(graph.types), state.owed.get(position)
            if state.due and event.type is not EventType.ARTIFACT_STALE:
                self._latest[notice.id] = event
            for name, wiring in self.wirings.items():
                if (owed is not None and name not in owed) or (name, position) in state.done:
                    continue
                for job in self._woken(wiring, event, position):
                    folds = job.subject.startswith("~")
                    first = folded.setdefault((name, job.subject), job) if folds else job
                    if first is job:
                        jobs.append(job)
                    else:
                        first.events.append(event)
                        first.positions.append(position)
        return jobs

    def _woken(self, wiring: Wiring, event: ArtifactEvent, position: int) -> list[Job]:
        reactor, error = wiring.reactor, None
        try:
            if not (triggers := reactor.matching_triggers(event, self.context)):
                return []
            subjects = self._subjects(triggers, event)
        except Exception as raised:
            subjects, error = {segment(event.artifact_id): None}, raised
        return [
            Job(reactor, [event], wiring, subject, [position], key=key, error=error)
            for subject, key in subjects.items()
        ]

    def _subjects(self, triggers: Sequence[Trigger], event: ArtifactEvent) -> dict[str, Hashable]:
        if not all(t.debounce or isinstance(t, KeyedTrigger) for t in triggers):
            return {segment(event.artifact_id): None}
        keys = [t.key(event, self.context) for t in triggers if isinstance(t, KeyedTrigger)]
        return {keyed(key): key for key in keys} or {ALL: None}

    def _cast(self, job: Job, due: Mapping[str, Sequence[Call]]) -> bool:
        """Choose the producers for a match, and say whether there is anything to run."""
        calls, roles = graph_of(self.context).state.calls, list[Role]()
        for role in job.wiring.producers.roles.values():
            events, slot = job.events_for(role, self.context), role.prefix + job.subject
            if role.derived:
                prior = calls.get(slot)
                gone = not job.subject.startswith("~") and not self._exists(job.event)
                if gone or slot in self._begun or (prior is not None and not prior.retired):
                    continue
                self._begun.update([slot] if events else ())
            if events and (slot not in due or events[-1].type is _DELETED):
                roles.append(role)
        job.roles, own = roles, job.wiring.own
        overridden = own is not None and (bool(roles) or own.prefix + job.subject not in due)
        return bool(roles) or overridden or job.error is not None

    def _exists(self, event: ArtifactEvent) -> bool:
        return graph_of(self.context).state.live(event.artifact_id) is not None

    def _due(self) -> dict[str, list[Call]]:
        state = graph_of(self.context).state
        due = {slot: [state.calls[slot]] for slot in state.due}
        if self.refreshed is not None:
            for id in sorted(state.stale, key=lambda id: state.versions[id].order):
                maker = state.makers.get(id)
                if maker is None or maker.derived or maker.slot in self.refreshed:
                    continue
                latest = state.calls[maker.slot]
                if maker is not latest or maker.slot in state.dirty:
                    calls = due.setdefault(maker.slot, [latest])
                    calls += [] if maker in calls else [maker]
        return due

    def _reruns(self, due: Mapping[str, Sequence[Call]]) -> Iterable[Job]:
        jobs: dict[tuple[str, str], Job] = {}
        for slot, calls in due.items():
            call, wiring = calls[0], self.wirings.get(calls[0].reactor)
            if wiring is None or call.cause is None:
                continue
            if (role := wiring.producers.roles.get(call.producer, wiring.own)) is None:
                continue
            if role.name != call.producer:
                continue
            if (job := jobs.get((wiring.name, call.subject))) is None:
                job = Job(wiring.reactor, [self._event(call.cause)], wiring, call.subject, [])
                jobs[wiring.name, call.subject] = job
            job.again = {**(job.again or {}), slot: calls}
            try:
                stands = self._stands(job, role, call.cause)
            except Exception as error:
                stands, job.error = True, error
            if stands:
                job.roles = [
                    r
                    for r in (*wiring.producers.roles.values(), wiring.own)
                    if r in (*job.roles, role)
                ]
            else:
                job.retire = [*job.retire, role]
        return jobs.values()

    def _event(self, cause: Notice) -> ArtifactEvent:
        """Give the event for a call that is made again: its trigger's own, or else a stale one."""
        graph = graph_of(self.context)
        if (version := graph.state.live(cause.id)) is None:
            return cause._replace(type=_DELETED).event(graph.types)
        stale = Notice(EventType.ARTIFACT_STALE, version.last.kind.name, cause.id, version.number)
        return self._latest.get(cause.id) or stale.event(graph.types)

    def _stands(self, job: Job, role: Role, cause: Notice) -> bool:
        """Say whether a run from scratch would still make this call."""
        triggers = job.reactor.triggers
        if job.subject == ALL:
            return True
        if job.subject.startswith(KEY):
            if (name := job.wiring.name) not in self._keys:
                keys = (key for c in job.wiring.correlated for key in c._complete(self.context))
                self._keys[name] = {keyed(key): key for key in keys}
            job.key = self._keys[name].get(job.subject)
            return job.key is not None
        if not self._exists(job.event):
            return cause.type is _DELETED and not role.derived
        if role.reacts_to is not None and not concerns(job.event, role.reacts_to):
            return False
        return not role.derived or any(t._accepts(job.event, self.context) for t in triggers)
