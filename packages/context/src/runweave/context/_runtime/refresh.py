"""Finds the work that only `refresh` does: for changed code, new reactors and deleted results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from runweave.core import Run, execute
from runweave.core.extend import segment

from .._context.context import Context, graph_of
from .._log.graph import Graph
from .._log.reasons import deleted_results, reason_to_redo, source_changed
from .._log.records import ArtifactEvent, Call, EventType, Query, Step, StoredEvent, Version
from .._log.state import by_order
from .._reactors.calling import Role
from .._reactors.reactor import BoundReactor
from .planner import never_called, subjects_of
from .sources import changed_sources, source_reads

_NEVER_CALLED = "it has not been called for this"


@dataclass(frozen=True, slots=True)
class Redo:
    """A producer call that `refresh` would make."""

    reactor: str
    producer: str
    trigger: str
    """The id of the artifact that it is for, or of the last of them."""
    reason: str
    results: tuple[str, ...] = ()
    """The ids of what the earlier call made."""


def note_versions(graph: Graph, bound: BoundReactor) -> None:
    """Mark as stale what other versions of a reactor's producers made, and clear the reverse."""
    state = graph.state
    known = dict(state.notes.get("code", {}))
    for role in bound.roles:
        name, seen = role.prefix, state.code_seen.get(role.prefix, set())
        others = sorted(seen - {role.version})
        if others or name in known:
            # Calls that have no version count as made by the first code that is seen.
            first = known[name]["first"] if name in known else role.version
            known[name] = {"now": role.version, "first": first, "others": others}
    if known != state.notes.get("code", {}):
        graph.recheck(Step(notes={"code": known}))


class Refresh:
    def __init__(self, context: Context, reactors: Mapping[str, BoundReactor]) -> None:
        self._context, self._reactors = context, reactors
        self._state = graph_of(context).state

    def request(self) -> None:
        """Store the work as pending, so that any later turn goes on with it."""
        calls = list(self._outdated())
        offered = dict.fromkeys((bound.name, event) for bound, _, _, event in self._missed())
        if calls or offered:
            step = Step(redo=[call.slot for call in calls], offered=list(offered))
            graph_of(self._context).commit(step, dirtied=calls)

    async def describe(self, options: Mapping[str, Any]) -> list[Redo]:
        """List the work. The sources are asked in a run with these `options`."""
        state = self._state
        stale = sorted((state.versions[id] for id in state.stale), key=by_order)
        makers = (state.makers[version.id] for version in stale if version.id in state.makers)
        due = (state.calls[slot] for slot in state.due)
        found: dict[str, Redo] = {}
        for call in (*self._outdated(), *due, *makers):
            if call.slot not in found and call.cause and self._is_registered(call):
                about = call.cause.id, reason_to_redo(state, call), tuple(call.made)
                found[call.slot] = Redo(call.reactor, call.producer, *about)
        for call, query in (await self._ask_sources(options)).items():
            if call.slot not in found and call.cause and self._is_registered(call):
                about = call.cause.id, source_changed(query), tuple(call.made)
                found[call.slot] = Redo(call.reactor, call.producer, *about)
        for bound, role, slot, event in self._missed():
            found[slot] = Redo(bound.name, role.name, event.id, _NEVER_CALLED)
        return list(found.values())

    async def _ask_sources(self, options: Mapping[str, Any]) -> dict[Call, Query]:
        changed: dict[Call, Query] = {}

        async def ask(run: Run) -> None:
            changed.update(await changed_sources(self._context, self._reactors, run))

        if any(source_reads(self._context, self._reactors)):
            needs = [need for bound in self._reactors.values() for need in bound.grant]
            await execute(ask, "dry-run", needs, **options)
        return changed

    def _is_registered(self, call: Call) -> bool:
        bound = self._reactors.get(call.reactor)
        return bound is not None and any(role.name == call.producer for role in bound.roles)

    def _outdated(self) -> Iterator[Call]:
        state = self._state
        for call in state.calls.values():
            if call.retired or call.slot in state.due:
                continue
            if state.is_outdated(call):
                # Results that others have since replaced are no longer this call's to redo.
                stands = any(state.makers.get(id) is call for id in call.made)
                wanted = call.derived or stands or not call.made
            else:
                gone = deleted_results(state, call) if call.derived else ()
                wanted = any(self._was_deleted_by_hand(id) for id in gone)
            if wanted and self._is_registered(call):
                yield call

    def _was_deleted_by_hand(self, id: str) -> bool:
        """A result that a reactor deleted has been dealt with, and would be dealt with again."""
        last = self._state.versions.get(id)
        return last is None or last.author not in self._reactors

    def _missed(self) -> Iterator[tuple[BoundReactor, Role, str, StoredEvent]]:
        """Give each producer with the artifacts that would wake it, and that it never saw."""
        state, context, types = self._state, self._context, graph_of(self._context).types
        written = (EventType.ARTIFACT_CREATED, EventType.ARTIFACT_UPDATED)
        for bound in self._reactors.values():
            expected = {e.id for f in state.failures if f.reactor == bound.name for e in f.notices}
            for position, pending in state.queue.items():
                owed = state.owed.get(position)
                if pending.type in written and (owed is None or bound.name in owed):
                    expected.add(pending.id)
            for version in sorted(state.versions.values(), key=by_order):
                if version.value is None or version.id in expected:
                    continue
                stored = version.event(EventType.ARTIFACT_CREATED)._replace(offered=True)
                for subject in self._subjects(bound, event := stored.event(types)):
                    # An overridden `run` decides whether its producers are called.
                    for role in [bound.own] if bound.own else bound.roles:
                        slot = role.prefix + subject
                        if not (role.select([event], context) and never_called(state, role, slot)):
                            continue
                        if role.derived or not self._was_passed_over(bound, role, version, event):
                            yield bound, role, slot, stored

    def _subjects(self, bound: BoundReactor, event: ArtifactEvent) -> list[str]:
        try:
            triggers = bound.reactor.matching_triggers(event, self._context)
            return list(subjects_of(triggers, event, self._context)) if triggers else []
        except (Exception, SystemExit):  # the turn meets the error again, and reports it
            return [segment(event.artifact_id)]

    def _was_passed_over(
        self, bound: BoundReactor, role: Role, version: Version, event: ArtifactEvent
    ) -> bool:
        """Say whether an artifact may have been kept from a producer on purpose."""
        state, triggers = self._state, bound.reactor.triggers
        if any(a <= version.stamp.version <= b for a, b in state.notes.get("drained", ())):
            return True
        if role.prefix not in state.code_seen:
            return False
        updates = any(each.event_type is EventType.ARTIFACT_UPDATED for each in triggers)
        depends_on_time = (
            each.context_condition or (each.condition and version.previous and not updates)
            for each in triggers
            if each.event_type is event.type
        )
        return any(depends_on_time)
