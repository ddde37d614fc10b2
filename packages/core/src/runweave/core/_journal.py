"""The stored form of events, and reading them back.

Each commit of an execution appends one entry to the stream `run:ID`:

    {"v": 1, "time": MICROS, "usage": {...}, "runs": [{"run": ID, "parent": ID, "events": ROWS}]}

A row is `[sequence, microseconds after "time", type, data, cause]`. The cause is left out, or is a
sequence number in the same run, or `[run, sequence]`.
"""

from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any

from ._errors import InvalidPayload, NotFound, parsing
from ._events import Event
from ._json import JsonObject
from ._store import Store

FORMAT = 1


def require_format(entry: JsonObject, what: str) -> None:
    """Raise `InvalidPayload` unless a stored entry has the format that this release writes."""
    if (found := entry.get("v")) != FORMAT:
        shown = found if isinstance(found, int) else "unknown"
        raise InvalidPayload(
            f"{what} is stored in format {shown}, and this runweave reads format {FORMAT}. "
            "Upgrade runweave."
        )


def pack(events: Sequence[Event], time: int) -> list[JsonObject]:
    groups: dict[str, JsonObject] = {}
    for event in events:
        if (group := groups.get(event.run_id)) is None:
            group = groups[event.run_id] = {"run": event.run_id, "events": []}
            if event.parent_run_id:
                group["parent"] = event.parent_run_id
        row: list[Any] = [event.sequence, event.micros - time, event.type, dict(event.data)]
        if (cause := event.cause) is not None:
            same = cause.run_id == event.run_id
            row.append(cause.sequence if same else [cause.run_id, cause.sequence])
        group["events"].append(row)
    return list(groups.values())


class JournalReader:
    """Follows the stored events of one execution, across all its resumes."""

    def __init__(self, store: Store, execution_id: str) -> None:
        self._store = store
        self._id = execution_id
        self._offset = 0
        self._seen: dict[tuple[str, int], Event] = {}

    async def read(self) -> list[Event]:
        """Give the events stored since the last call, oldest first.

        Raises `NotFound` if there is no such execution.
        """
        entries = await self._store.read(f"run:{self._id}", self._offset)
        if not entries and not self._offset:
            raise no_such_execution(self._id)
        self._offset += len(entries)
        what = f"The journal of {self._id!r}"
        with parsing(what):
            for entry in entries:
                require_format(entry, what)
            return [event for entry in entries for event in self._unpack(entry)]

    def _unpack(self, entry: JsonObject) -> Iterator[Event]:
        rows = [(row, group) for group in entry["runs"] for row in group["events"]]
        for (sequence, delay, type, data, *causes), group in sorted(rows, key=lambda r: r[0][1]):
            run, cause = group["run"], None
            for ref in causes:
                cause = self._seen.get((run, ref) if isinstance(ref, int) else (ref[0], ref[1]))
            micros, view = entry["time"] + delay, MappingProxyType(data)
            event = Event(run, group.get("parent"), sequence, micros, type, view, cause)
            self._seen[run, sequence] = event
            yield event


async def read_journal(
    store: Store, execution_id: str, *, run_id: str | None = None
) -> list[Event]:
    """Give an execution's stored events in order: the whole tree's, or one run's."""
    events = await JournalReader(store, execution_id).read()
    wanted = (event for event in events if run_id in (None, event.run_id))
    return sorted(wanted, key=lambda event: event.micros)


def no_such_execution(execution_id: str) -> NotFound:
    return NotFound(f"The store has no execution {execution_id!r}. Check the id and the store.")
