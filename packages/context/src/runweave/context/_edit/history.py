"""Reads the log's history: commits, diffs, earlier states and compaction."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from runweave.core import InvalidInput

from .._errors import SchemaMismatch, TypeNotFound
from .._log.graph import Graph
from .._log.records import Call, Snapshot, Step, Version
from .._log.state import State, by_order
from .._log.types import Types
from .patch import Commit, Create, Delete, Link, Operation, Unlink, Update


@dataclass(frozen=True, slots=True)
class Change:
    """A value before and after."""

    old: Any
    new: Any


@dataclass(frozen=True, slots=True)
class Diff:
    """What differs between two versions, as plain data: by artifact id, or by dotted field name."""

    added: dict[str, Any]
    removed: dict[str, Any]
    changed: dict[str, Change]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)


def describe(step: Step, types: Types) -> Commit:
    assert step.stamp is not None
    operations = [_operation(version, types) for version in step.writes]
    operations += [Unlink(*link) for link in step.unlinked]
    operations += [Link(*link) for link in step.linked]
    return Commit(
        operations=operations,
        author=step.stamp.author,
        message=step.stamp.message,
        id=step.stamp.id,
        parent_id=step.stamp.parent_id,
        version=step.stamp.version,
        timestamp=datetime.fromtimestamp(step.stamp.time, UTC),
        reads={id: seen for call in step.calls for id, seen in call.reads.items()},
        writes={version.id: version.number for version in step.writes},
    )


def _operation(version: Version, types: Types) -> Operation:
    if version.value is None:
        return Delete(version.id)
    try:
        data = types.decode(version.id, version.value)
    except (TypeNotFound, SchemaMismatch):
        data = version.value.plain()
    return Update(version.id, data) if version.before else Create(data, version.id)


def _require_kept(state: State, *versions: int) -> None:
    if not state.oldest <= versions[0] <= versions[-1] <= state.version:
        raise InvalidInput(
            f"The context cannot give version {' to '.join(map(str, versions))}. It keeps versions "
            f"{state.oldest} to {state.version}; choose among those, the older first."
        )


def diff(graph: Graph, a: int, b: int) -> Diff:
    state, result = graph.state, Diff({}, {}, {})
    _require_kept(state, a, b)
    before: dict[str, Version | None] = {}
    after: dict[str, Version] = {}
    for step in state.commits[a - state.oldest : b - state.oldest]:
        for version in step.writes:
            before.setdefault(version.id, version.previous)
            after[version.id] = version
    for id, first in before.items():
        old, new = first.value if first else None, after[id].value
        if old and new and not graph.types.same(old, new):
            result.changed[id] = Change(old.plain(), new.plain())
        elif new and not old:
            result.added[id] = new.plain()
        elif old and not new:
            result.removed[id] = old.plain()
    return result


def _cut(state: State, version: int) -> int:
    """Give the length of the log just before the commit that follows `version`."""
    if version == state.version:
        return len(state.log)
    return state.log.index(state.commits[version - state.oldest])


def state_at(state: State, version: int) -> State:
    _require_kept(state, version)
    return State(state.log[: _cut(state, version)])


def compact(state: State, keep_commits: int | None, keep_versions: int | None) -> State:
    if (keep_commits or 0) < 0 or (keep_versions is not None and keep_versions < 1):
        raise InvalidInput("Keep zero or more commits, and one or more versions.")
    if keep_commits is not None:
        oldest = state.version - keep_commits
    elif keep_versions is not None:
        kept = ([v for v in last.lineage() if v.value] for last in state.versions.values())
        firsts = (values[-keep_versions] for values in kept if len(values) > keep_versions)
        oldest = max((version.stamp.version for version in firsts), default=0)
    else:
        raise InvalidInput("Say what to keep: `keep_commits=`, `keep_versions=` or both.")
    cut = _cut(state, max(oldest, state.oldest))
    compacted = State([_summary(State(state.log[:cut]), state, keep_versions)])
    for step in state.log[cut:]:
        versions = compacted.versions
        writes = [replace(new, previous=versions.get(new.id)) for new in step.writes]
        compacted.apply(replace(step, writes=writes))
    return compacted


def _summary(past: State, now: State, keep_versions: int | None) -> Step:
    """Build one step that replaces all the steps of `past`."""
    wanted = {notice.id for notice in past.queue.values()}
    wanted.update(notice.id for failure in past.failures for notice in failure.notices)
    wanted.update(id for call in past.calls.values() for id, seen in call.reads.items() if seen)
    writes = []
    for last in sorted(past.versions.values(), key=by_order):
        newest = now.versions[last.id]
        if last.value or newest is not last or last.id in wanted or keep_versions is None:
            floor = 0 if keep_versions is None else newest.number - keep_versions + 1
            writes.append(_trim(last, min(floor, last.number)))
    makers, not_due = dict.fromkeys(past.makers.values()), sorted(past.dirty - past.due.keys())
    earlier = [call for call in makers if past.calls[call.slot] != call]
    idle = [slot for slot in not_due if past.calls[slot].derived]
    removed = {last.id: past.removed[last.id] for last in writes if last.id in past.removed}
    done = {(reactor, at) for reactor, positions in past.done.items() for at in positions}
    return Step(
        stamp=past.head,
        writes=writes,
        linked=list(past.links),
        calls=[_keep_current_outputs(call, past) for call in (*earlier, *past.calls.values())],
        stale=sorted(past.stale),
        dirty=[*past.due, *not_due],
        redo=[slot for slot in past.due if not past.calls[slot].derived],
        failed=past.failures,
        merged=[step.merged[-1] for step in past.log if step.merged and not step.base]
        + [id for step in past.log[:1] if step.base for id in step.merged],
        located=past.locators,
        notes=past.notes,
        base=Snapshot(past.queue, past.position, past.owed, done, idle, removed),
    )


def _trim(last: Version, floor: int) -> Version:
    kept = None
    for version in last.lineage():
        if version.number >= floor:
            kept = replace(version, previous=kept, call=None)
    assert kept is not None
    return kept


def _keep_current_outputs(call: Call, state: State) -> Call:
    return replace(call, made=[id for id in call.made if state.makers.get(id) is call])
