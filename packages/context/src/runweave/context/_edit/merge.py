"""Merges one context into another, keeping the record of which call made each artifact."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from runweave.core import InvalidInput
from runweave.core.extend import canonical_json

from .._errors import Divergence, MergeConflict, SchemaMismatch, TypeNotFound
from .._log.graph import Graph
from .._log.records import Call, Query, Relation
from .._log.state import State, by_order
from .._log.types import Types, Value
from .draft import changed_fields
from .history import state_at


def three_way(
    ours: Graph, theirs: Graph, message: str, resolutions: Mapping[str, BaseModel | None]
) -> None:
    ours.types.adopt(theirs.types)
    base, same = _ancestor(ours.state, theirs.state), ours.types.same
    values: dict[str, Value | None] = {}
    conflicts: list[Divergence] = []
    ids = [version.id for version in sorted(theirs.state.versions.values(), key=by_order)]
    for id in dict.fromkeys([*ids, *base.versions]):
        old, mine, other = base.value(id), ours.state.value(id), theirs.state.value(id)
        if same(old, other) or same(mine, other):
            continue
        if id in resolutions:
            values[id] = None if (data := resolutions[id]) is None else ours.types.encode(data)
        elif same(old, mine):
            values[id] = other
        elif isinstance(combined := _combine(ours.types, id, old, mine, other), Value):
            values[id] = combined
        else:
            conflicts += combined
    if conflicts:
        raise MergeConflict(conflicts)
    links = {link: False for link in base.links if link not in theirs.state.links}
    links |= {link: True for link in theirs.state.links if link not in base.links}
    known = _ancestry(ours.state)
    merged = [id for id in _ancestry(theirs.state) if id not in known]
    _commit(ours, theirs, base, values, links, message, merged)


def two_way(ours: Graph, theirs: Graph, message: str) -> None:
    ours.types.adopt(theirs.types)
    values = {version.id: version.value for version in theirs.members("")}
    _commit(ours, theirs, ours.state, values, dict.fromkeys(theirs.state.links, True), message, [])


def _ancestry(state: State) -> dict[str, int]:
    """Map each ancestor commit's id to the version at which this state gained it."""
    found: dict[str, int] = {}
    version = 0
    for step in state.log:
        version = step.stamp.version if step.stamp else version
        found.update(dict.fromkeys(step.merged, version))
        if step.stamp:
            found[step.stamp.id] = version
    return found


def _last_known(state: State, to: State) -> tuple[int, int] | None:
    """Find the newest ancestor of `to` in `state`, as its version in each of them."""
    known = _ancestry(to)
    for child, parent in ((state, to), (to, state)):
        lineage, head = child.notes.get("fork", (None, None))
        if head and (child is to or (lineage == parent.notes.get("lineage", "") and to.oldest)):
            known.setdefault(head, 0)
    for step in reversed(state.log):
        if step.stamp and step.stamp.id in known:
            return step.stamp.version, known[step.stamp.id]
    return None


def _ancestor(ours: State, theirs: State) -> State:
    in_theirs, in_ours = _last_known(theirs, ours), _last_known(ours, theirs)
    if in_ours and (in_theirs is None or in_ours[1] > in_theirs[0] or in_ours[0] > in_theirs[1]):
        return state_at(ours, in_ours[0])
    if in_theirs:
        return state_at(theirs, in_theirs[0])
    if ours.head and ours.notes.get("origin") == theirs.notes.get("origin"):
        raise InvalidInput(
            "The commit where these contexts parted was compacted away. Use `merge_from`, or "
            "keep more commits until their branches are merged."
        )
    return State()


def _combine(
    types: Types, id: str, base: Value | None, ours: Value | None, theirs: Value | None
) -> Value | list[Divergence]:
    sides = [value and types.current(value) for value in (base, ours, theirs)]
    old, mine, other = (value.plain() if value else None for value in sides)
    whole = [Divergence(id, None, old, mine, other)]
    base, ours, theirs = sides
    if base is None or ours is None or theirs is None:
        return whole
    my_fields, their_fields = changed_fields(base, ours), changed_fields(base, theirs)
    if my_fields is None or their_fields is None:
        return whole
    assert old is not None and mine is not None and other is not None
    clashes = [
        Divergence(id, name, old.get(name), mine.get(name), other.get(name))
        for name in sorted((my_fields & their_fields) - set(ours.kind.transient))
        if canonical_json(mine.get(name)) != canonical_json(other.get(name))
    ]
    combined: dict[str, Any] = {k: v for k, v in mine.items() if k not in their_fields}
    combined |= {k: v for k, v in other.items() if k in their_fields}
    try:
        return clashes or types.encode(types.decode(id, Value(ours.kind, to_json(combined))))
    except (SchemaMismatch, TypeNotFound, InvalidInput):
        return whole


def _commit(
    ours: Graph,
    theirs: Graph,
    base: State,
    values: Mapping[str, Value | None],
    links: Mapping[Relation, bool],
    message: str,
    merged: list[str],
) -> None:
    other = theirs.state
    taken = {id for id, value in values.items() if value and value == other.value(id)}
    authors = {id: other.versions[id].author for id in taken}
    step = ours.prepare("merge", values, links, message=message, authors=authors)
    written = {version.id: version for version in step.writes}
    taken &= written.keys()
    imports = _MergedCalls(ours, theirs, base, {id: v.value for id, v in written.items()})
    step.calls = imports.calls({id: version.number for id, version in written.items()}, taken)
    step.merged = merged
    step.located = {id: place for id, place in other.locators.items() if id in taken}
    if step.stamp or step.calls or merged:
        ours.commit(step, outdated=imports.outdated, exempt=set(step.calls))


class _MergedCalls:
    """Copies the other side's calls, renumbers them, and finds those now out of date."""

    def __init__(
        self, ours: Graph, theirs: Graph, base: State, written: Mapping[str, Value | None]
    ) -> None:
        self._ours, self._theirs, self._base, self._written = ours, theirs, base, written
        self._maybe_outdated: set[Call] = set()
        self._agree: dict[str | Query, bool] = {}

    def calls(self, numbers: Mapping[str, int], taken: set[str]) -> list[Call]:
        state, other = self._ours.state, self._theirs.state
        makers = dict.fromkeys(other.makers[id] for id in sorted(taken) if id in other.makers)
        calls = [call for call in makers if other.calls[call.slot] is not call]
        again = {call.slot for call in makers}
        for slot, call in other.calls.items():
            known = any(_alike(call, side.calls.get(slot)) for side in (self._base, state))
            if slot in again or not known:
                calls.append(call)
        return [self._translate(call, numbers) for call in calls]

    def _translate(self, call: Call, numbers: Mapping[str, int]) -> Call:
        state, other = self._ours.state, self._theirs.state
        reads: dict[str, int | None] = {}
        for id, seen in call.reads.items():
            if seen is not None and (here := state.versions.get(id) or id in numbers):
                kept = other.versions.get(id)
                behind = kept.number - seen if kept else 0
                newest = numbers[id] if id in numbers else getattr(here, "number", 0)
                seen = max(newest - behind, 0)
            reads[id] = seen
        made = [i for i in call.made if other.makers.get(i) is call and self._same_value(i)]
        mine = state.calls.get(call.slot)
        new = replace(call, reads=reads, made=made)
        latest = other.calls[call.slot] is call
        if mine is not None and latest:
            new.number = max(call.number, mine.number)
            if not _alike(mine, self._base.calls.get(call.slot)):  # both sides have called it
                new.created = list(dict.fromkeys([*call.created, *mine.created]))
                new.links = list(dict.fromkeys([*call.links, *mine.links]))
                new.derived, new.cause = call.derived or mine.derived, call.cause or mine.cause
                new.retired = call.retired and mine.retired
                extra = len(new.created) + len(new.links) - len(call.created) - len(call.links)
                if extra or len(made) < len(call.made) or call.retired != mine.retired:
                    self._maybe_outdated.add(new)
        if call.slot in other.dirty if latest else not other.stale.isdisjoint(made):
            self._maybe_outdated.add(new)
        return new

    def _same_value(self, id: str) -> bool:
        merged = self._written.get(id, self._ours.state.value(id))
        return self._ours.types.same(merged, self._theirs.state.value(id))

    def outdated(self, call: Call) -> bool:
        for key in call.keys:
            if key not in self._agree:
                self._agree[key] = self._ours.fingerprint(key) == self._theirs.fingerprint(key)
            if not self._agree[key]:
                return True
        return call in self._maybe_outdated


def _alike(call: Call, other: Call | None) -> bool:
    return (
        other is not None
        and all(
            list(getattr(call, part)) == list(getattr(other, part))
            for part in ("reads", "created", "links", "effects")
        )
        and (call.number, call.reads, call.retired) == (other.number, other.reads, other.retired)
    )
