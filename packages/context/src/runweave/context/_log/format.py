"""Converts steps to and from JSON. Empty fields are left out.

    {"commit": {"id", "author", "message", "time"},
     "writes": [{"id", "type", "data"}, {"id"}],      the second is a deletion
     "linked": [[source, relation, target]], "calls": [...], "stale": [id], ...}

Version numbers, parents and events follow from the order of the steps. The first step of a
compacted log has `base`, and spells out what the discarded steps would have given.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import index
from typing import Any

from pydantic_core import to_json

from runweave.core import JsonObject

from .records import (
    Call,
    EventType,
    Failed,
    Relation,
    Removed,
    Snapshot,
    Stamp,
    Step,
    StoredEvent,
    Version,
)
from .state import State
from .types import TypeInfo, Value

FORMAT = 1
_LISTS = ("released", "stale", "fresh", "dirty", "redo", "merged")
_OPTIONAL: tuple[str, ...] = ("created", "effects", "named", "under", "salt", "derived", "retired")
_OPTIONAL += ("code", "reason", "refreshed")


def dump_step(step: Step) -> JsonObject:
    data: JsonObject = {name: list(items) for name in _LISTS if (items := getattr(step, name))}
    if (base := step.base) is not None:
        data["base"] = {
            "head": list(step.stamp) if step.stamp else None,
            "artifacts": [dump_lineage(version) for version in step.writes],
            "queue": [[position, *_dump_notice(n)] for position, n in base.queue.items()],
            "position": base.position,
            "owed": [[position, list(to)] for position, to in base.owed.items()],
            "done": sorted(map(list, base.done)),
            "idle": list(base.idle),
            "removed": {
                id: [gone.maker and dump_call(gone.maker), gone.locator, gone.reason]
                for id, gone in base.removed.items()
            },
        }
    elif (stamp := step.stamp) is not None:
        data["commit"] = {"id": stamp.id, "author": stamp.author, "time": stamp.time}
        if stamp.message:
            data["commit"]["message"] = stamp.message
        data["writes"] = [_dump_write(version) for version in step.writes]
    if step.calls:
        data["calls"] = [dump_call(call) for call in step.calls]
    if step.done:
        data["done"] = [step.done[0], list(step.done[1])]
    if step.taken:
        data["taken"] = [step.taken[0], [[p, list(to)] for p, to in step.taken[1].items()]]
    rest = {
        "linked": [list(link) for link in step.linked],
        "unlinked": [list(link) for link in step.unlinked],
        "failed": [_dump_failure(failure) for failure in step.failed],
        "offered": [[reactor, _dump_notice(notice)] for reactor, notice in step.offered],
        "retried": step.retried,
        "located": step.located,
        "notes": step.notes,
    }
    return data | {name: part for name, part in rest.items() if part}


def load_steps(entries: Iterable[JsonObject]) -> State:
    state = State()
    for data in entries:
        state.apply(load_step(data, state))
    return state


def load_step(data: JsonObject, state: State) -> Step:
    """Read the step that comes next after a state."""
    step = Step()
    for name, part in data.items():
        if name in _LISTS or name in ("retried", "located", "notes"):
            setattr(step, name, part)
        elif name in ("linked", "unlinked"):
            setattr(step, name, [Relation(*link) for link in part])
        elif name == "calls":
            step.calls = [load_call(call) for call in part]
        elif name == "done":
            step.done = part[0], part[1]
        elif name == "taken":
            step.taken = part[0], dict(part[1])
        elif name == "failed":
            step.failed = [_load_failure(failure) for failure in part]
        elif name == "offered":
            step.offered = [(reactor, _load_notice(notice)) for reactor, notice in part]
        elif name == "base":
            _load_base(step, part)
    if "commit" in data:
        _load_commit(step, data, state)
    require_types(step)
    return step


def require_types(step: Step) -> None:
    """Check field types while loading, so that an error points at the stored data."""
    texts: list[str] = [*step.released, *step.fresh, *step.merged]
    numbers: list[int] = []
    for link in step.linked:
        texts += link
    for call in step.calls:
        texts += call.reactor, call.producer, call.slot, call.under, call.salt
        texts += call.code, call.reason
        texts += *call.made, *call.created, *call.effects, *call.named
        numbers += call.number, *(seen for seen in call.reads.values() if seen is not None)
    if step.located:
        texts += step.located.values()
    if step.done:
        texts.append(step.done[0])
        numbers += step.done[1]
    for failure in step.failed:
        texts += failure.reactor, failure.error, *failure.slots
    for owed in (step.taken and step.taken[1], step.base and step.base.owed):
        for position, reactors in (owed or {}).items():
            numbers.append(position)
            texts += reactors
    if step.taken:
        numbers.append(step.taken[0])
    if step.base:
        numbers += step.base.queue
    _require(texts, numbers)


def _require(texts: Iterable[str], numbers: Iterable[int] = ()) -> None:
    "".join(texts), index(sum(numbers))  # each raises TypeError, faster than a loop could


def _stamp(*parts: Any) -> Stamp:
    stamp = Stamp(*parts)
    _require((stamp.id, stamp.parent_id or "", stamp.author, stamp.message), [stamp.version])
    if not abs(stamp.time) < 6e10:  # as far as a datetime reaches
        raise ValueError("no time")
    return stamp


def attach_calls(step: Step) -> None:
    """Set `call` on each version that a step writes to the call that made it."""
    if step.calls and step.writes:
        makers = {id: call for call in step.calls for id in call.made}
        for version in step.writes:
            version.call = makers.get(version.id)


def load_kind(write: JsonObject) -> TypeInfo:
    return _kind(write["type"], write.get("schema", 1), *write.get("transient", ()))


@lru_cache(maxsize=256)  # so that values share one
def _kind(name: str, version: int, *transient: str) -> TypeInfo:
    _require((name, *transient))
    return TypeInfo(name, int(version), transient)


def _load_value(write: JsonObject) -> Value | None:
    if write.get("type") is None:
        return None
    _require((write["id"], write.get("author", "")))
    return Value(load_kind(write), to_json(write["data"]))


def _dump_write(version: Version) -> JsonObject:
    write: JsonObject = {"id": version.id}
    if (value := version.value) is not None:
        write["type"], write["data"] = value.kind.name, value.plain()
        if value.kind.version != 1:
            write["schema"] = value.kind.version
        if value.kind.transient:
            write["transient"] = list(value.kind.transient)
    if version.author != version.stamp.author:
        write["author"] = version.author
    return write


def _load_commit(step: Step, data: JsonObject, state: State) -> None:
    commit, parent = data["commit"], state.head.id if state.head else None
    author, message, time = commit["author"], commit.get("message", ""), float(commit["time"])
    step.stamp = stamp = _stamp(commit["id"], parent, state.version + 1, author, message, time)
    step.writes = [
        state.successor(write["id"], _load_value(write), stamp, write.get("author"))
        for write in data["writes"]
    ]
    if any(write.value is None and state.live(write.id) is None for write in step.writes):
        raise ValueError("a deletion of nothing")
    attach_calls(step)


def dump_lineage(last: Version) -> list[JsonObject]:
    return [
        _dump_write(v)
        | {"version": v.number, "commit": list(v.stamp), "born": list(v.born), "order": v.order}
        for v in last.lineage()
    ]


def load_lineage(writes: Sequence[JsonObject]) -> Version:
    version = None
    for write in writes:
        stamp, born = _stamp(*write["commit"]), _stamp(*write["born"])
        author, number = write.get("author", stamp.author), int(write["version"])
        value, order = _load_value(write), int(write["order"])
        if value is None and not (version and version.value and version.number == number):
            raise ValueError("a deletion of nothing")
        version = Version(write["id"], value, number, stamp, version, born, order, author)
    if version is None:
        raise ValueError("no versions")
    return version


def _load_base(step: Step, base: JsonObject) -> None:
    step.stamp = _stamp(*base["head"]) if base["head"] else None
    step.writes = [load_lineage(writes) for writes in base["artifacts"]]
    queue = {position: _load_notice(notice) for position, *notice in base["queue"]}
    done = {(reactor, position) for reactor, position in base["done"]}
    removed = {
        id: Removed(load_call(maker) if maker else None, locator, reason)
        for id, (maker, locator, reason) in base.get("removed", {}).items()
    }
    position, owed = int(base["position"]), dict(base["owed"])
    step.base = Snapshot(queue, position, owed, done, base["idle"], removed)


def _dump_notice(notice: StoredEvent) -> list[Any]:
    return [notice.type.value, *notice[1 : 5 if notice.offered else 4]]


_TYPES = {type.value: type for type in EventType}


def _load_notice(parts: Sequence[Any]) -> StoredEvent:
    _require(parts[1:3], parts[3:])
    return StoredEvent(_TYPES[parts[0]], parts[1], parts[2], parts[3], len(parts) > 4)


def dump_call(call: Call) -> JsonObject:
    data: JsonObject = {"slot": call.slot, "n": call.number, "reads": dict(call.reads)}
    if not call.slot.startswith(f"{call.reactor}/{call.producer}/"):
        data["by"] = [call.reactor, call.producer]
    if call.cause is not None:
        data["cause"] = _dump_notice(call.cause)
    if call.queries:
        data["queries"] = [list(query) for query in call.queries]
    if call.links:
        data["links"] = [list(link) for link in call.links]
    if tuple(call.made) != tuple(call.created):
        data["made"] = list(call.made)
    for name in _OPTIONAL:
        if part := getattr(call, name):
            data[name] = list(part) if isinstance(part, tuple | list) else part
    return data


def load_call(data: JsonObject) -> Call:
    get, slot = data.get, data["slot"]
    reactor, producer = get("by") or slot.split("/")[:2]
    created: Sequence[str] = get("created", ())
    return Call(
        slot,
        data["n"],
        reactor,
        producer,
        _load_notice(data["cause"]) if "cause" in data else None,
        data["reads"],
        [tuple(query) for query in data["queries"]] if "queries" in data else (),
        created,
        data.get("made", created),
        [Relation(*link) for link in data["links"]] if "links" in data else (),
        **{name: data[name] for name in _OPTIONAL if name in data and name != "created"},
    )


def _dump_failure(failure: Failed) -> list[Any]:
    notices = [_dump_notice(notice) for notice in failure.notices]
    return [failure.reactor, notices, list(failure.slots), failure.error]


def _load_failure(parts: Sequence[Any]) -> Failed:
    return Failed(parts[0], [_load_notice(notice) for notice in parts[1]], parts[2], parts[3])
