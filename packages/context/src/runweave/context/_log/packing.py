"""Stores steps in batches, with a shorter form for bulk work that is faster to check and to load.

Each part of a batch is a step as `format` writes it, or one of these, in which `data` is JSON text:

    {"bulk": {"type": write, "ids": [...], "data": [...]}, "commit": ...}
    {"shapes": [call, ...], "types": [write, ...], "rows": [row, ...]}

The first is a large commit of one type. The second holds many calls that each took one event. A
shape is a stored call with "" for its trigger, and a type is a stored write with no id or data.

    [shape, trigger, position]          a call that wrote nothing
    [shape, trigger, position, commit, time, [[id, type, data], ...], [link, ...]]
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter, index
from typing import Any

from runweave.core import JsonObject

from .format import (
    attach_calls,
    dump_call,
    dump_step,
    load_call,
    load_kind,
    load_step,
    require_types,
)
from .records import Call, Relation, Stamp, Step, StoredEvent, Version
from .state import State
from .types import TypeInfo, Value

_BATCH = 500
"""How many steps or calls make a batch."""
_MANY = 64
"""Fewer calls or writes than this are stored in the plain form, which is easier to query."""
_RARE = attrgetter(
    *("base", "unlinked", "released", "stale", "fresh", "dirty", "redo", "offered", "taken"),
    *("failed", "retried", "merged", "located", "notes"),
)
_SHAPE = attrgetter(
    "reactor", "producer", "number", "under", "salt", "derived", "code", "reason", "refreshed"
)


def dump_batches(steps: Iterable[Step]) -> Iterator[list[JsonObject]]:
    batch, size = list[Step](), 0
    for step in steps:
        batch.append(step)
        if (size := size + (len(step.calls) or 1)) >= _BATCH:
            yield _dump_batch(batch)
            batch, size = [], 0
    if batch:
        yield _dump_batch(batch)


def _dump_batch(steps: Sequence[Step]) -> list[JsonObject]:
    parts = []
    for fits, group in groupby(steps, _fits_rows):
        alike = list(group)
        if fits and sum(len(step.calls) for step in alike) >= _MANY:
            parts.append(_dump_rows(alike))
        else:
            parts += map(_dump_single, alike)
    return parts


def _dump_single(step: Step) -> JsonObject:
    writes, stamp = step.writes, step.stamp
    if len(writes) < _MANY or step.base or stamp is None or (first := writes[0].value) is None:
        return dump_step(step)
    values = [v.value for v in writes if v.value and v.author == stamp.author]
    if len(values) < len(writes) or any(value.kind != first.kind for value in values):
        return dump_step(step)
    ids, data = [version.id for version in writes], [value.text.decode() for value in values]
    bulk = {"type": _dump_kind(first.kind), "ids": ids, "data": data}
    return dump_step(replace(step, writes=())) | {"bulk": bulk}


def _dump_kind(kind: TypeInfo) -> JsonObject:
    return {"type": kind.name, "schema": kind.version, "transient": list(kind.transient)}


def _fits_rows(step: Step) -> bool:
    """Say whether rows would give a step back exactly."""
    if step.done is None or len(step.done[1]) != len(step.calls) or any(_RARE(step)):
        return False
    reactor, stamp = step.done[0], step.stamp
    for call in step.calls:
        cause = call.cause
        if not cause or cause.offered or call.effects or call.named or call.reactor != reactor:
            return False
        if not cause.id == call.subject == next(iter(call.reads), None):
            return False
        if stamp is None and (call.created or call.made or call.links):
            return False
    if stamp is None:
        return bool(step.calls)
    ids = tuple(v.id for v in step.writes if v.value and v.author == reactor)
    return (
        (len(step.calls), len(ids), stamp.author, stamp.message)
        == (1, len(step.writes), reactor, "")
        and ids == tuple(call.created) == tuple(call.made)
        and tuple(step.linked) == tuple(call.links)
    )


def _dump_rows(steps: Sequence[Step]) -> JsonObject:
    numbers, shapes, kinds = dict[Any, int](), list[JsonObject](), dict[TypeInfo, int]()
    rows: list[list[Any]] = []
    for step in steps:
        assert step.done is not None
        for call, position in zip(step.calls, step.done[1], strict=True):
            assert call.cause is not None
            type, name, id, version, _ = call.cause
            (_, seen), *others = call.reads.items()
            key = _SHAPE(call), type, name, version, seen, *others, None, *call.queries
            if (shape := numbers.setdefault(key, len(numbers))) == len(shapes):
                cause, reads = call.cause._replace(id=""), {"": seen, **dict(others)}
                blank = replace(call, slot=call.prefix, cause=cause, reads=reads)
                shapes.append(dump_call(replace(blank, created=(), made=(), links=())))
            rows.append([shape, id, position])
        if step.stamp is not None:
            values = ((version.id, version.last) for version in step.writes)
            writes = [
                [id, kinds.setdefault(v.kind, len(kinds)), v.text.decode()] for id, v in values
            ]
            rows[-1] += step.stamp.id, step.stamp.time, writes, list(map(list, step.linked))
    return {"shapes": shapes, "types": list(map(_dump_kind, kinds)), "rows": rows}


def load_batches(batches: Iterable[Iterable[JsonObject]]) -> State:
    state = State()
    for batch in batches:
        for part in batch:
            if "rows" in part:
                _load_rows(part, state)
                continue
            step = load_step(part, state)
            if "bulk" in part:
                _load_bulk(step, part["bulk"], state)
            state.apply(step)
    return state


def _load_bulk(step: Step, bulk: JsonObject, state: State) -> None:
    kind, stamp = load_kind(bulk["type"]), step.stamp
    if stamp is None or not "".join(bulk["ids"]):
        raise ValueError("no commit")
    pairs = zip(bulk["ids"], bulk["data"], strict=True)
    step.writes = [state.successor(id, Value(kind, data.encode()), stamp) for id, data in pairs]
    attach_calls(step)


def _load_rows(part: JsonObject, state: State) -> None:
    shapes, kinds = list(map(load_call, part["shapes"])), list(map(load_kind, part["types"]))
    require_types(Step(calls=shapes))
    firsts = [shape.reads[""] for shape in shapes]
    for shape in shapes:
        shape.reads = {id: seen for id, seen in shape.reads.items() if id}
    calls, positions = list[Call](), list[int]()  # of those that wrote nothing, to share a step

    def flush() -> None:
        state.apply(Step(calls=tuple(calls), done=(calls[0].reactor, tuple(positions))))
        calls.clear()
        positions.clear()

    for row in part["rows"]:
        shape, id, position = shapes[row[0]], row[1], index(row[2])
        if calls and (len(row) > 3 or shape.reactor != calls[0].reactor):
            flush()
        call = _call_of(shape, id, {id: firsts[row[0]], **shape.reads})
        if len(row) == 3:
            calls.append(call)
            positions.append(position)
        else:
            state.apply(_commit_of(call, row, kinds, state))
    if calls:
        flush()


def _call_of(shape: Call, id: str, reads: dict[str, int | None]) -> Call:
    cause = shape.cause
    assert cause is not None
    return Call(
        shape.slot + id, shape.number, shape.reactor, shape.producer,
        StoredEvent(cause[0], cause[1], id, cause[3]), reads, shape.queries, (), (), (), (),
        shape.under, shape.derived, False, shape.salt, (), shape.code, shape.reason, shape.refreshed,
    )  # fmt: skip


def _commit_of(call: Call, row: list[Any], kinds: Sequence[TypeInfo], state: State) -> Step:
    """Build a row's step. Adding "" to a value checks that it is text."""
    _, _, position, commit, time, writes, links = row
    head, author = state.head, call.reactor
    if not abs(time) < 6e10:
        raise ValueError("no time")
    stamp = Stamp(commit + "", head.id if head else None, state.version + 1, author, "", time)
    versions: list[Version] = []
    for id, kind, data in writes:
        versions.append(
            version := state.successor(id + "", Value(kinds[kind], data.encode()), stamp)
        )
        version.call = call
    call.created = call.made = [write[0] for write in writes]
    call.links = [Relation(source + "", name + "", target + "") for source, name, target in links]
    return Step(stamp, versions, call.links, (), (call,), done=(author, (position,)))
