"""The stored form of events, and reading them back.

Each commit of an execution appends one record to the stream `run:ID`, perhaps as a row (see
`templates`):

    {"v": 2, "time": MICROS, "usage": {...}, "runs": [GROUP, ...]}
    GROUP = {"run": ID, "parent": ID, "seq": FIRST_SEQUENCE, "events": [ROW, ...]}
    ROW   = [MICROS_AFTER_TIME, SHAPE, CAUSE, VALUE, ...]

Events are most of what a run stores, so nothing is spelled out twice in one invocation, whose
first entry also has `metadata`. The root's id stands only in its first group. A shape is
`[type, key, ...]` at first, and afterwards its number among the shapes so far. A cause is 0 for
none, a distance back in the same run, or `[run, sequence]`. In format 2, only an invocation's first
record has `time`, and the others have `after`, the microseconds since the one before.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from .._storage.checksums import FORMAT, ROWS, read_stream
from .._storage.protocol import Store
from .._values.errors import NotFound, parsing
from .._values.failure import Failure
from .._values.json import JsonObject
from .events import Event, new_event
from .templates import WIDEST, RowReader, RowWriter

_MOST_SHAPES = 1000
_RUN_OF = attrgetter("run_id")

# The keys of a record's values. First come its time's and its usage's. Then each group has its own
# after a None, and each event has its shape.
_Layout = tuple[tuple[Any, ...], ...]


def run_stream(id: str) -> str:
    return f"run:{id}"


class Packer:
    """Turns the commits of one invocation into entries."""

    def __init__(self) -> None:
        self._root: str | None = None
        self._time: int | None = None
        self._shapes: dict[tuple[str, ...], int] = {}
        self._writer = RowWriter()

    def pack(
        self, events: Sequence[Event], time: int, usage: JsonObject, fields: JsonObject
    ) -> JsonObject:
        """Give a commit's entry. One with more `fields` is whole, so that it can be read alone."""
        time = events[0].micros if events else time
        layout: list[tuple[Any, ...]] = [("time" if self._time is None else "after", *usage)]
        values = [time - (self._time or 0), *usage.values()]
        self._time, run, sequence = time, None, 0
        for event in sorted(events, key=_RUN_OF):
            if event.sequence != sequence or event.run_id != run:
                run, sequence, group = event.run_id, event.sequence, self._group(event)
                layout.append((None, *group))
                values += group.values()
            why: Any = 0
            if (cause := event.cause) is not None:
                same = cause.run_id == run
                why = sequence - cause.sequence if same else [cause.run_id, cause.sequence]
            layout.append((event.type, *event.data))
            values += event.micros - time, why, *event.data.values()
            sequence += 1
        if fields or len(events) > WIDEST or len(self._shapes) == _MOST_SHAPES:
            return {"v": FORMAT, **fields, **self._record(tuple(layout), values)}
        return {ROWS: self._writer.rows(tuple(layout), values, self._record)}

    def _group(self, first: Event) -> JsonObject:
        if first.parent_run_id:
            return {"run": first.run_id, "parent": first.parent_run_id, "seq": first.sequence}
        if self._root is None:
            self._root = first.run_id
            return {"run": first.run_id, "seq": first.sequence}
        return {"seq": first.sequence}

    def _record(self, layout: _Layout, values: list[Any]) -> JsonObject:
        """Put values in their places, and number the shapes that are new."""
        when, *resources = layout[0]
        at = 1 + len(resources)
        usage, groups = dict(zip(resources, values[1:at], strict=True)), []
        rows: list[Any] = []
        for shape in layout[1:]:
            if shape[0] is None:
                start, at, rows = at, at + len(shape) - 1, []
                groups.append(dict(zip(shape[1:], values[start:at], strict=True), events=rows))
                continue
            start, at, number = at, at + len(shape) + 1, self._shapes.get(shape)
            if number is None and len(self._shapes) < _MOST_SHAPES:
                self._shapes[shape] = len(self._shapes)
            rows.append(
                [values[start], shape if number is None else number, *values[start + 1 : at]]
            )
        return {when: values[0], "usage": usage, "runs": groups}


class JournalReader:
    """Follows the stored events of one execution, across all its resumes."""

    def __init__(self, store: Store, execution_id: str) -> None:
        self._store = store
        self._id = execution_id
        self._offset = 0
        self._root: Any = None
        self._time = 0
        self._reader = RowReader()
        self._shapes: list[list[str]] = []
        self._seen: dict[tuple[str, int], Event] = {}
        self.failures: dict[tuple[str, int], Failure] = {}
        """What is stored of each failure read so far, by the run and sequence of its event."""

    async def read(self) -> list[Event]:
        """Give the events stored since the last call, oldest first.

        Raises `NotFound` if there is no such execution.
        """
        what = f"The journal of {self._id!r}"
        entries = await read_stream(self._store, run_stream(self._id), self._offset, what=what)
        if not entries and not self._offset:
            raise no_such_execution(self._id)
        self._offset += len(entries)
        with parsing(what):
            records = self._reader.records(entries)
            return [event for record in records for event in self._unpack(record)]

    def _unpack(self, entry: JsonObject) -> Iterator[Event]:
        if "metadata" in entry:
            self._shapes = []
        self._time = entry["time"] if "time" in entry else self._time + entry["after"]
        for run, sequence, failure in entry.get("failures", ()):
            self.failures[run, sequence] = Failure.from_json(failure)
        rows = [row for group in entry["runs"] for row in self._rows(group)]
        for delay, run, parent, sequence, type, data, why in sorted(rows, key=lambda r: r[0]):
            cause = self._seen.get((run, sequence - why) if isinstance(why, int) else tuple(why))
            event = new_event(run, parent, sequence, self._time + delay, type, data, cause)
            _require_types(event)
            self._seen[run, sequence] = event
            yield event

    def _rows(self, group: JsonObject) -> Iterator[tuple[Any, ...]]:
        if "parent" not in group:
            self._root = group.get("run", self._root)
        run, parent = group.get("run", self._root), group.get("parent")
        for sequence, (delay, shape, why, *values) in enumerate(group["events"], group["seq"]):
            if isinstance(shape, int):
                shape = self._shapes[shape]
            elif len(self._shapes) < _MOST_SHAPES:
                self._shapes.append(shape)
            data = MappingProxyType(dict(zip(shape[1:], values, strict=True)))
            yield delay, run, parent, sequence, shape[0], data, why


def _require_types(event: Event) -> None:
    """Refuse now what would fail later, when it could no longer be traced to the store."""
    texts = event.run_id, event.parent_run_id or "", event.type, *event.data
    if not all(isinstance(text, str) for text in texts) or not isinstance(event.micros, int):
        raise TypeError
    if not abs(event.micros) < 6e16:  # as far as a datetime reaches
        raise ValueError


async def read_journal(
    store: Store, execution_id: str, *, run_id: str | None = None
) -> list[Event]:
    """Give an execution's stored events in order: the whole tree's, or one run's."""
    events = await JournalReader(store, execution_id).read()
    wanted = (event for event in events if run_id in (None, event.run_id))
    return sorted(wanted, key=lambda event: event.micros)


def no_such_execution(execution_id: str) -> NotFound:
    return NotFound(f"The store has no execution {execution_id!r}. Check the id and the store.")
