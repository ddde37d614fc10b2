"""Events, and the journals that observe them.

Families and their names:

    run      started, completed, failed, cancelled, waiting
    child    the same five, recorded by the parent
    effect   requested, started, completed, failed
    budget   updated
    domain   any name, under a namespace
"""

from collections.abc import Mapping
from dataclasses import field, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol, cast
from zlib import crc32

from .._values.errors import Conflict
from .._values.frozen import frozen
from .._values.ids import EventId, RunId, uuid7

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@frozen
class Event:
    """One thing that happened in a run."""

    run_id: RunId
    parent_run_id: RunId | None
    sequence: int
    micros: int
    """The Unix time in microseconds. It rises with every event of a run tree."""
    type: str
    """`family.name` as in `run.started`, or `namespace/name` for a domain event."""
    data: Mapping[str, Any]
    cause: "Event | None" = field(default=None, repr=False)

    @property
    def id(self) -> EventId:
        """A UUIDv7, derived from the time, the sequence number and the run, and so never stored."""
        try:
            run_bits = int(self.run_id[-11:], 16) & (1 << 42) - 1
        except ValueError:  # the run was given `ids=` that are not UUIDs
            run_bits = crc32(self.run_id.encode(errors="replace"))
        return EventId(uuid7(self.micros // 1000, (self.sequence & 0xFFFFFFFF) << 42 | run_bits))

    @property
    def cause_id(self) -> EventId | None:
        """The id of the event that caused this one, if any."""
        return self.cause.id if self.cause else None

    @property
    def time(self) -> datetime:
        """When it happened, in UTC."""
        return _EPOCH + timedelta(microseconds=self.micros)

    @property
    def family(self) -> str:
        """`run`, `child`, `effect`, `budget` or `domain`."""
        return "domain" if "/" in self.type else self.type.partition(".")[0]

    @property
    def namespace(self) -> str | None:
        """A domain event's namespace, and otherwise None."""
        return self.type.partition("/")[0] if "/" in self.type else None

    @property
    def name(self) -> str:
        """The type without its family or namespace, as in `started`."""
        return self.type.partition("/" if "/" in self.type else ".")[2]


class _Draft:
    """Turns into an `Event` once it is filled in, which is quicker than filling a frozen class."""

    __slots__ = tuple(each.name for each in fields(Event))

    def __init__(self: Any, *values: object) -> None:
        (
            self.run_id, self.parent_run_id, self.sequence, self.micros, self.type, self.data,
            self.cause,
        ) = values  # fmt: skip
        self.__class__ = Event


new_event = cast(type[Event], _Draft)
"""As `Event`, with every argument given by position."""


class Journal(Protocol):
    """Sees every event of a run tree as it happens, in order."""

    def append(self, event: Event) -> None:
        """Take one event without blocking. Raising stops the run with `ObservabilityError`."""


class MemoryJournal:
    """A journal that keeps its events in a list."""

    def __init__(self) -> None:
        self._events: dict[tuple[RunId, int], Event] = {}

    def append(self, event: Event) -> None:
        """Keep an event, raising `Conflict` if its run has used that number."""
        if (key := (event.run_id, event.sequence)) in self._events:
            raise Conflict(f"Run {event.run_id} already has an event {event.sequence}.")
        self._events[key] = event

    @property
    def events(self) -> tuple[Event, ...]:
        """A snapshot, in the order of appending."""
        return tuple(self._events.values())


@frozen
class Capture:
    """A run policy that lets events hold content, which by default they never do."""

    content: bool = True
    """Inputs and outputs of effects."""
    errors: bool = False
    """The text of exceptions."""
