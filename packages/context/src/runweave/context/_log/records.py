"""The records in a context's log: steps, and the versions, calls and events in them.

Nothing here changes once its step has been applied, so branches share these objects freely.
"""

from collections.abc import ItemsView, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import BaseModel

from .types import Types, Value

Query = tuple[Any, ...]
"""Something other than an artifact's content that a call depended on. The name "" is any type.

("type", name)              which artifacts are of a type
("data", name)              that, and all their content
("match", name, reactor)    which of them pass the conditions of a reactor's consumes
("key", name, reactor, subject)     all of it that has one key of a reactor's correlated consumes;
                            the subject None changes when a key cannot be worked out
("exists", id)              whether there is such an artifact
("link", source, relation, target)      which links match, None being any
("source", id, request, seen)   what a source outside the context gave; only `refresh` asks again
"""


class EventType(StrEnum):
    """What happened to an artifact."""

    ARTIFACT_CREATED = "created"
    ARTIFACT_UPDATED = "updated"
    ARTIFACT_DELETED = "deleted"
    ARTIFACT_STALE = "stale"


@dataclass(frozen=True, slots=True)
class ArtifactEvent:
    """One change to an artifact, queued for the runtime."""

    type: EventType
    artifact_type: "type[BaseModel] | str"  # type: ignore[valid-type]
    """The model, or its stored name if it is not registered."""
    artifact_id: str
    version: int = 0


class Relation(NamedTuple):
    """A named link from one artifact to another."""

    source_id: str
    relation: str
    target_id: str


class StoredEvent(NamedTuple):
    """An `ArtifactEvent` with a type name in place of the model."""

    type: EventType
    name: str
    id: str
    version: int
    offered: bool = False
    """True if `refresh` made it up, for producers that have never seen the artifact."""

    def event(self, types: Types) -> ArtifactEvent:
        codec = types.find(self.name)
        return ArtifactEvent(self.type, codec.model if codec else self.name, self.id, self.version)


class Stamp(NamedTuple):
    """Who made a commit, and when."""

    id: str
    parent_id: str | None
    version: int
    author: str
    message: str
    time: float


class SharedReads(Mapping[str, int | None]):
    """A call's read of its trigger, and then reads that many calls share. It saves room."""

    __slots__ = ("_id", "_rest", "_seen")

    def __init__(self, id: str, seen: int | None, rest: Mapping[str, int | None]) -> None:
        self._id, self._seen, self._rest = id, seen, rest

    def __getitem__(self, id: str) -> int | None:
        return self._seen if id == self._id else self._rest[id]

    def __iter__(self) -> Iterator[str]:
        return iter((self._id, *self._rest))

    def __len__(self) -> int:
        return 1 + len(self._rest)

    def items(self) -> ItemsView[str, int | None]:
        return {self._id: self._seen, **self._rest}.items()


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """A finished producer call: what it read and what it produced."""

    slot: str
    """`reactor/producer/subject`. The subject is the trigger's id, a correlation key or `~all`."""
    number: int
    reactor: str
    producer: str
    cause: StoredEvent | None
    reads: Mapping[str, int | None]
    queries: Sequence[Query] = ()
    created: Sequence[str] = ()
    """Artifacts that are deleted if a rerun of this call does not create them again."""
    made: Sequence[str] = ()
    """The artifacts that it created or updated, which go stale with it."""
    links: Sequence[Relation] = ()
    effects: Sequence[str] = ()
    under: str = ""
    """The path of the cycle's run, below the root."""
    derived: bool = False
    retired: bool = False
    """True if no producer ran, and this only records that the trigger is gone."""
    salt: str = ""
    """The branch of the slot's first call. Generated ids are derived from it."""
    named: Sequence[str] = ()
    """The ids that it drew from an `id_factory`."""
    code: str = ""
    """The version of its producer. It is empty in calls stored before versions were."""
    reason: str = ""
    """Why it replaced an earlier call."""
    refreshed: bool = False
    """Whether that goes back to changed code or a deleted result, and not to new input."""

    @property
    def subject(self) -> str:
        return self.slot.rpartition("/")[2]

    @property
    def prefix(self) -> str:
        return self.slot[: self.slot.rindex("/") + 1]

    @property
    def outputs(self) -> "list[str | Relation]":
        return [*self.created, *self.links]

    @property
    def keys(self) -> "list[str | Query]":
        return [*self.reads, *self.queries]

    @property
    def address(self) -> str:
        return f"{self.under}/{self.slot}/{self.number}".removeprefix("/")


@dataclass(slots=True, eq=False, repr=False)
class Version:
    """An artifact as one commit left it. A deletion has no value, and repeats the last number."""

    id: str
    value: Value | None
    number: int
    stamp: Stamp
    previous: "Version | None"
    born: Stamp
    order: int
    author: str
    call: Call | None = None

    @property
    def last(self) -> Value:
        """The value, or for a deletion the one that it removed."""
        value = self.value or self.before
        assert value is not None
        return value

    @property
    def before(self) -> Value | None:
        return self.previous.value if self.previous else None

    def event(self, type: EventType) -> StoredEvent:
        return StoredEvent(type, self.last.kind.name, self.id, self.number)

    def lineage(self) -> "list[Version]":
        """List this version and all earlier ones, including deletions, oldest first."""
        found: list[Version] = []
        version: Version | None = self
        while version is not None:
            found.append(version)
            version = version.previous
        return found[::-1]

    def at(self, number: int) -> "Version | None":
        version: Version | None = self
        while version is not None and (version.number > number or version.value is None):
            version = version.previous
        return version if version is not None and version.number == number else None


class Removed(NamedTuple):
    """What was known of an artifact when it was deleted."""

    maker: Call | None
    locator: str | None
    reason: str


class Failed(NamedTuple):
    """A reactor run that raised, kept for `retry_failed`."""

    reactor: str
    notices: Sequence[StoredEvent]
    slots: Sequence[str]
    error: str


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """One log entry. It is a commit if it has a `stamp`, and otherwise only book-keeping.

    Every prefix of the log is a consistent state. Staleness is recorded and not worked out again,
    so loading needs neither the program's types nor its conditions.
    """

    stamp: Stamp | None = None
    writes: Sequence[Version] = ()
    linked: Sequence[Relation] = ()
    unlinked: Sequence[Relation] = ()
    calls: Sequence[Call] = ()
    released: Sequence[str] = ()
    """Artifacts that no longer count as any call's output."""
    stale: Sequence[str] = ()
    fresh: Sequence[str] = ()
    dirty: Sequence[str] = ()
    """Slots whose latest call read something that has changed."""
    redo: Sequence[str] = ()
    """Slots that `refresh` has asked for, which are due even if they are not derived."""
    offered: Sequence[tuple[str, StoredEvent]] = ()
    """Events to queue for one reactor each."""
    done: tuple[str, Sequence[int]] | None = None
    """A reactor, and the queued events that it has dealt with."""
    taken: tuple[int, Mapping[int, Sequence[str]]] | None = None
    """Drops the events below a position, except those that the named reactors still need."""
    failed: Sequence[Failed] = ()
    retried: bool = False
    merged: Sequence[str] = ()
    """Commits of other branches that have become ancestors."""
    located: Mapping[str, str] | None = None
    notes: Mapping[str, Any] | None = None
    """Small JSON values that replace those in `State.notes`."""
    base: "Snapshot | None" = None


@dataclass(slots=True)
class Snapshot:
    """The event queue as compaction found it, kept in the first step of a compacted log."""

    queue: dict[int, StoredEvent]
    position: int
    owed: dict[int, Sequence[str]]
    done: set[tuple[str, int]]
    idle: Sequence[str]
    """Derived slots that are dirty but not due, because their call failed."""
    removed: Mapping[str, Removed]
