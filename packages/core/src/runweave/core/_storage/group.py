"""The writes that share a SQL store's transaction, and the rules that accept or refuse each.

A group is decided in memory, from rows that must not change before it is stored. A refused write
has changed nothing, so it needs no savepoint and cannot fail the others.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from .._values.errors import Conflict, EncryptionKeyError, RunweaveError
from .later import Done, Take
from .locked import missing_key
from .protocol import Append, Lease


@dataclass(slots=True)
class _Stream:
    name: str
    id: int | None
    status: str | None
    start: int
    length: int
    kind: str | None = None
    root: str | None = None
    created: float = 0.0
    updated: float | None = None  # None, here and in `summary`, keeps what is stored
    summary: str | None = None
    rows: list[str] = field(default_factory=list)  # the last entries, which are not stored yet
    status_changed: bool = False
    trimmed: bool = False


@dataclass(slots=True)
class Write:
    """One call of a store's method, with its arguments."""

    method: Literal["append", "delete", "acquire", "renew", "release"]
    lease: Lease | None
    appends: Sequence[Append] = ()
    take: Take | None = None  # gives its appends, as its group is formed
    done: Done | None = None  # until it has been called
    streams: Sequence[str] = ()  # to delete
    upto: int | None = None
    seconds: float = 0.0
    key_ring: str | None = None  # a stream that refuses it, since its caller has no key
    refusal: RunweaveError | None = None


class Group:
    """The writes that share one transaction.

    A database reads the rows of `stream_names` and `lease_names`, calls `decide`, and stores
    `dropped`, `changed` and `leased`, in that order. It must lock those rows, or check them again.
    """

    dropped: list[int]
    """The ids of the streams to delete."""
    changed: dict[str, _Stream]
    """The streams to update, or to create in this order where `id` is None."""
    leased: dict[str, tuple[str, float] | None]
    """Each changed lease's token and end, or None if it was released."""

    def __init__(self, writes: Sequence[Write]) -> None:
        self._writes = writes  # which SQLite applies itself, until it finds one to refuse

    @cached_property
    def stream_names(self) -> list[str]:
        """The streams on which its decision depends."""
        names = {append.stream for write in self._writes for append in write.appends}
        for write in self._writes:
            names.update(write.streams, [write.key_ring] if write.key_ring else ())
        return list(names)

    @cached_property
    def lease_names(self) -> list[str]:
        """The leases on which its decision depends."""
        return list({write.lease.name for write in self._writes if write.lease})

    def decide(self, now: float, streams: Iterable[Any], leases: Iterable[Any]) -> None:
        """Accept or refuse each write in order, forgetting any earlier decision.

        The rows are `(name, id, status, start, length)` and `(name, token, until)`.
        """
        self._now = now
        self._streams = {row[0]: _Stream(*row) for row in streams}
        self._leases = {name: (token, until) for name, token, until in leases}
        self.dropped, self.changed, self.leased = [], {}, {}
        for write in self._writes:
            try:
                write.refusal = None
                self._apply(write)
            except (Conflict, EncryptionKeyError) as refusal:
                write.refusal = refusal

    def expected(self) -> tuple[dict[str, Append], dict[str, str]] | None:
        """Give what its writes take for granted, so that it can be decided without reading.

        That is the first append to each stream, and the token of each lease that is held already.
        Gives None if a write depends on more than that, as a deletion or a copy does.
        """
        firsts: dict[str, Append] = {}
        leases: dict[str, str | None] = {}
        for write in self._writes:
            if write.streams or write.key_ring:
                return None
            for append in write.appends:
                if append.copy_of:
                    return None
                firsts.setdefault(append.stream, append)
            if write.lease is not None:
                is_new = write.method == "acquire"
                leases.setdefault(write.lease.name, None if is_new else write.lease.token)
        return firsts, {name: token for name, token in leases.items() if token is not None}

    @property
    def has_refusals(self) -> bool:
        """Whether the last decision refused any write."""
        return any(write.refusal for write in self._writes)

    def _apply(self, write: Write) -> None:
        if write.key_ring in self._streams:
            raise missing_key()
        match write.method, write.lease:
            case "append", lease:
                self._append(write.appends, lease)
            case "delete", lease:
                self._delete(write.streams, write.upto, lease)
            case "acquire", Lease() as lease:
                self._acquire(lease, write.seconds)
            case "renew", Lease() as lease:
                self._renew(lease, write.seconds)
            case "release", Lease() as lease:
                self._release(lease)

    def _append(self, appends: Sequence[Append], lease: Lease | None) -> None:
        self._require_lease(lease)
        for append in appends:
            found = self._streams.get(append.stream)
            if (length := found.length if found else 0) != append.expected:
                raise append.conflict(length)
        for append in appends:
            stream = self._streams.get(append.stream) or self._create(append)
            stream.rows += append.rows
            stream.length += len(append.rows)
            stream.summary = append.summary or stream.summary
            stream.updated = append.copy_of.updated if append.copy_of else self._now
            if append.status not in (None, stream.status):
                stream.status, stream.status_changed = append.status, True
            self.changed[stream.name] = stream

    def _create(self, append: Append) -> _Stream:
        name, model = append.stream, append.copy_of
        start, created = (model.start, model.created) if model else (0, self._now)
        stream = _Stream(name, None, None, start, start, append.kind, append.root, created)
        stream.summary = "{}"
        self._streams[name] = stream
        return stream

    def _delete(self, names: Sequence[str], upto: int | None, lease: Lease | None) -> None:
        self._require_lease(lease)
        for name in names:
            if (stream := self._streams.get(name)) is None:
                continue
            if upto is None:
                del self._streams[name]
                self.changed.pop(name, None)
                if stream.id is not None:
                    self.dropped.append(stream.id)
            elif upto > stream.start:
                stream.start, stream.trimmed = min(upto, stream.length), True
                del stream.rows[: max(0, stream.start - stream.length + len(stream.rows))]
                self.changed[name] = stream

    def _acquire(self, lease: Lease, seconds: float) -> None:
        if (held := self._leases.get(lease.name)) and held[1] > self._now:
            raise Lease.taken(lease.name, held[1])
        self._leases[lease.name] = self.leased[lease.name] = lease.token, self._now + seconds

    def _renew(self, lease: Lease, seconds: float) -> None:
        self._require_lease(lease)
        self._leases[lease.name] = self.leased[lease.name] = lease.token, self._now + seconds

    def _release(self, lease: Lease) -> None:
        if self._holds(lease):
            del self._leases[lease.name]
            self.leased[lease.name] = None

    def _holds(self, lease: Lease) -> bool:
        return (held := self._leases.get(lease.name)) is not None and held[0] == lease.token

    def _require_lease(self, lease: Lease | None) -> None:
        if lease is not None and not self._holds(lease):
            raise lease.lost()


class Database(Protocol):
    """One event loop's connections to the `runweave_` tables. It raises no driver's error."""

    closing: bool
    """Set when the store begins to close, after which nothing should wait for a lock or server."""

    async def commit(self, group: Group) -> None:
        """Decide and store a group in one transaction.

        Raises `InvalidInput` if a value cannot be stored, and each write is then tried alone.
        """

    async def fetch(self, sql: str, *args: object) -> Sequence[Any]:
        """Give the rows of a query whose parameters are marked with `?`."""

    async def leased_until(self, name: str) -> float | None:
        """As `Store.leased_until`."""

    async def close(self) -> None:
        """Close the connections, raising nothing."""
