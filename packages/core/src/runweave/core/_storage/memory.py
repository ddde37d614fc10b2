"""The in-memory store, which is also the reference implementation of the protocol."""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._values.clock import SYSTEM_CLOCK, Clock
from .._values.ids import new_id
from .._values.json import JsonObject, load_entry
from .protocol import Append, Header, Lease
from .read_only import INSIDE, refuse_write


@dataclass(slots=True)
class _Stream:
    name: str
    kind: str | None
    root: str | None
    position: int
    created: float
    updated: float = 0.0
    status: str | None = None
    summary: str = "{}"
    start: int = 0
    rows: list[str] = field(default_factory=list)

    @property
    def length(self) -> int:
        return self.start + len(self.rows)

    def header(self) -> Header:
        """As `Store.header`."""
        return Header(
            stream=self.name,
            kind=self.kind,
            root=self.root,
            status=self.status,
            summary=load_entry(self.summary),
            start=self.start,
            length=self.length,
            created=self.created,
            updated=self.updated,
            position=self.position,
        )


class MemoryStore:
    """A `Store` in memory: runs wait and resume on it, but do not outlive the process."""

    def __init__(self, *, clock: Clock = SYSTEM_CLOCK) -> None:
        self.clock = clock
        self._streams: dict[str, _Stream] = {}
        self._by_root: dict[str | None, dict[str, _Stream]] = {}
        self._leases: dict[str, tuple[Lease, float]] = {}
        self._positions = itertools.count(1)
        self._lock = threading.Lock()
        self._made_inside = INSIDE.get()

    async def append(self, appends: Sequence[Append], *, lease: Lease | None = None) -> None:
        """As `Store.append`."""
        refuse_write(self, self._made_inside)
        with self._lock:
            self._fence(lease)
            for append in appends:
                found = self._streams.get(append.stream)
                if (length := found.length if found else 0) != append.expected:
                    raise append.conflict(length)
            now = self.clock.time()
            for append in appends:
                if (stream := self._streams.get(append.stream)) is None:
                    stream = self._streams[append.stream] = _Stream(
                        append.stream, append.kind, append.root, next(self._positions), now
                    )
                    self._by_root.setdefault(append.root, {})[append.stream] = stream
                    if append.copy_of:
                        stream.start, stream.created = append.copy_of.start, append.copy_of.created
                stream.rows += append.rows
                stream.status = stream.status if append.status is None else append.status
                stream.summary = append.summary or stream.summary
                stream.updated = append.copy_of.updated if append.copy_of else now

    async def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[JsonObject]:
        """As `Store.read`."""
        with self._lock:
            if (found := self._streams.get(stream)) is None:
                return []
            first = max(0, start - found.start)
            rows = found.rows[first : None if limit is None else first + limit]
        return [load_entry(row) for row in rows]

    async def header(self, stream: str) -> Header | None:
        """As `Store.header`."""
        with self._lock:
            found = self._streams.get(stream)
            return found.header() if found else None

    async def headers(
        self,
        *,
        kind: str | None = None,
        status: str | None = None,
        root: str | None = None,
        updated_after: float | None = None,
        updated_before: float | None = None,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[Header]:
        """As `Store.headers`."""
        with self._lock:
            streams = self._streams if root is None else self._by_root.get(root, {})
            matches = (
                stream.header()
                for stream in reversed(streams.values())
                if kind in (None, stream.kind)
                and status in (None, stream.status)
                and (updated_after is None or stream.updated > updated_after)
                and (updated_before is None or stream.updated < updated_before)
                and (before is None or stream.position < before)
            )
            return list(itertools.islice(matches, limit))

    async def delete(
        self, streams: Sequence[str], *, upto: int | None = None, lease: Lease | None = None
    ) -> None:
        """As `Store.delete`."""
        refuse_write(self, self._made_inside)
        with self._lock:
            self._fence(lease)
            for name in streams:
                if upto is None:
                    self._drop(name)
                elif (stream := self._streams.get(name)) and upto > stream.start:
                    start = min(upto, stream.length)
                    del stream.rows[: start - stream.start]
                    stream.start = start

    async def acquire(self, name: str, seconds: float) -> Lease:
        """As `Store.acquire`."""
        refuse_write(self, self._made_inside)
        with self._lock:
            if (until := self._live_until(name)) is not None:
                raise Lease.taken(name, until)
            lease = Lease(name, new_id())
            self._leases[name] = lease, self.clock.time() + seconds
            return lease

    async def renew(self, lease: Lease, seconds: float) -> None:
        """As `Store.renew`."""
        with self._lock:
            self._fence(lease)
            self._leases[lease.name] = lease, self.clock.time() + seconds

    async def release(self, lease: Lease) -> None:
        """As `Store.release`."""
        with self._lock:
            if self._holds(lease):
                del self._leases[lease.name]

    async def leased_until(self, name: str) -> float | None:
        """As `Store.leased_until`."""
        return self._live_until(name)

    def _drop(self, name: str) -> None:
        if stream := self._streams.pop(name, None):
            del self._by_root[stream.root][name]
            if not self._by_root[stream.root]:
                del self._by_root[stream.root]

    def _live_until(self, name: str) -> float | None:
        held = self._leases.get(name)
        return held[1] if held and held[1] > self.clock.time() else None

    def _holds(self, lease: Lease) -> bool:
        held = self._leases.get(lease.name)
        return held is not None and held[0] == lease

    def _fence(self, lease: Lease | None) -> None:
        if lease is not None and not self._holds(lease):
            raise lease.lost()
