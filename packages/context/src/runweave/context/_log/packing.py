"""Stores steps in batches, with a shorter form for bulk work that is faster to check and to load.

Each part of a batch is a step as `format` writes it, or one of these, in which `data` is JSON text:

    {"type": write, "ids": [...], "data": [...], "places": [...]}
    {"shapes": [call, ...], "types": [write, ...], "rows": [row, ...]}

The first holds some writes of the large commit that follows it, so that no entry is huge. The
second holds many calls that each took one event. A shape is a stored call with "" for its trigger,
and a type is a stored write with no id or data.

    [shape, trigger, position]          a call that wrote nothing
    [shape, trigger, position, commit, time, [[id, type, data], ...], [link, ...]]
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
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
from .records import Call, Relation, SharedReads, Stamp, Step, StoredEvent, Version
from .state import State
from .types import TypeInfo, Value

_BATCH = 500
"""How many steps or calls make a batch."""
_BULK = 2000
"""How many writes of a large commit make a batch."""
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
        if _is_bulk(step):
            yield from [_dump_batch(batch)] if batch else []
            yield from _dump_bulk(step)
            batch, size = [], 0
            continue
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
            parts += map(dump_step, alike)
    return parts


def _is_bulk(step: Step) -> bool:
    """Say whether a step is a large commit by one author, which deletes nothing."""
    if len(step.writes) < _MANY or step.base or (stamp := step.stamp) is None:
        return False
    return all(version.value and version.author == stamp.author for version in step.writes)


def _dump_bulk(step: Step) -> Iterator[list[JsonObject]]:
    located = dict(step.located or ())
    for start in range(0, len(step.writes), _BULK):
        parts = []
        for kind, group in groupby(step.writes[start : start + _BULK], attrgetter("value.kind")):
            texts = {version.id: version.last.text.decode() for version in group}
            part = {"type": _dump_kind(kind), "ids": [*texts], "data": [*texts.values()]}
            parts.append(part | {"places": [located.pop(id, None) for id in texts]})
        yield parts
    yield [dump_step(replace(step, writes=(), located=located))]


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
    state, bulk = State(), list[JsonObject]()
    for part in chain.from_iterable(batches):
        if "ids" in part:
            bulk.append(part)
        elif "rows" in part:
            _load_rows(part, state)
        else:
            step = load_step(part, state)
            if bulk:
                _load_bulk(step, bulk, state)
                bulk = []
            state.apply(step)
    if bulk:
        raise ValueError("writes with no commit")
    return state


def _load_bulk(step: Step, parts: Sequence[JsonObject], state: State) -> None:
    if (stamp := step.stamp) is None:
        raise ValueError("writes with no commit")
    writes, located, successor = list[Version](), dict(step.located or ()), state.successor
    for part in parts:
        kind, ids, places = load_kind(part["type"]), part["ids"], part["places"]
        "".join([*ids, *filter(None, places)])  # raises unless all are text
        values = (Value(kind, data.encode()) for data in part["data"])
        writes += [successor(id, value, stamp) for id, value in zip(ids, values, strict=True)]
        located.update(pair for pair in zip(ids, places, strict=True) if pair[1] is not None)
    step.writes, step.located = writes, located or None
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
        call = _call_of(shape, id, SharedReads(id, firsts[row[0]], shape.reads))
        if len(row) == 3:
            calls.append(call)
            positions.append(position)
        else:
            state.apply(_commit_of(call, row, kinds, state))
    if calls:
        flush()


def _call_of(shape: Call, id: str, reads: SharedReads) -> Call:
    cause = shape.cause
    assert cause is not None
    return Call(
        shape.slot + id, shape.number, shape.reactor, shape.producer,
        StoredEvent(cause[0], cause[1], id, cause[3]), reads, shape.queries, (), (), (), (),
        shape.under, shape.derived, False, shape.salt, (), shape.code, shape.reason,
        shape.refreshed,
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
