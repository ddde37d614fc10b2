"""The store protocol: append-only streams of JSON entries, and leases that fence their writers.

A store knows nothing of runs, effects or agents; their state is rebuilt from its streams.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Protocol

from .._values.errors import Conflict, InProgress, InvalidInput, LeaseLost
from .._values.frozen import frozen
from .._values.json import JsonObject, copy_json, dump_json

_FAR_FUTURE = 32_503_680_000  # the year 3000, for a lease that no datetime can hold


class Append:
    """Entries for one stream, to be written only if it is `expected` entries long.

    Entries are checked and encoded here, so a store only ever sees JSON text, in `rows`. A header
    field left as None keeps its value. `kind` and `root` are set by the append that creates the
    stream and never change. An append without entries still checks the length and sets the header.

    With `copy_of` the stream takes that header's `updated`, and if this append creates it, its
    `created` and `start` too; `expected` is then still 0.
    """

    __slots__ = ("copy_of", "expected", "kind", "root", "rows", "status", "stream", "summary")

    def __init__(
        self,
        stream: str,
        expected: int,
        entries: Iterable[JsonObject] = (),
        *,
        kind: str | None = None,
        root: str | None = None,
        status: str | None = None,
        summary: JsonObject | None = None,
        copy_of: "Header | None" = None,
    ) -> None:
        if not stream or not stream.isprintable():
            raise InvalidInput(f"The stream name {stream!r} must be printable and not empty.")
        self.stream = stream
        self.expected = expected
        self.rows = list(map(_encode, entries))
        self.copy_of = copy_of
        self.kind = kind
        self.root = root
        self.status = status
        self.summary = None if summary is None else _encode(summary)

    def conflict(self, length: int) -> Conflict:
        """Give the error for finding the stream at another length."""
        return Conflict(
            f"The stream {self.stream!r} has {length} entries where {self.expected} were "
            "expected: someone else wrote first. Read it again and retry.",
            metadata={"store.stream": self.stream},
        )


def _encode(entry: JsonObject) -> str:
    if not isinstance(entry, dict):
        raise InvalidInput("A stored entry must be a JSON object.")
    return dump_json(copy_json(entry, "The entry"))


@frozen
class Header:
    """What a store knows of a stream without reading it. Times are Unix times on its clock."""

    stream: str
    kind: str | None
    root: str | None
    """The execution that the stream is deleted with, if any."""
    status: str | None
    summary: JsonObject
    start: int
    """The offset of the first entry still kept."""
    length: int
    """The offset of the next entry; deleting old entries does not lower it."""
    created: float
    updated: float
    position: int
    """Rises with each stream created, and is the cursor for paging."""


@frozen
class Lease:
    """The right to write under `name`. It fences by `token`, which is never issued twice."""

    name: str
    token: str

    def lost(self) -> LeaseLost:
        """Give the error for using this lease after it was released or taken over."""
        return LeaseLost(
            f"The lease on {self.name!r} has passed to another owner, so this one has stopped. "
            "Run it again to see how it ended."
        )

    @staticmethod
    def taken(name: str, until: float) -> InProgress:
        """Give the error for finding a live lease that ends at the Unix time `until`."""
        when = datetime.fromtimestamp(min(until, _FAR_FUTURE), UTC).isoformat(timespec="seconds")
        return InProgress(
            f"{name!r} is in progress elsewhere, under a lease that ends at {when} unless it is "
            "renewed. Wait for it to finish, or cancel it.",
            metadata={"lease.until": when},
        )


class Store(Protocol):
    """Where executions, effects, checkpoints, journals and contexts are kept.

    Every method raises only `StoreError`s, or `InvalidInput` for a value that it cannot hold, and
    messages hold no payload. A write is applied wholly or not at all, even when its caller is
    cancelled, and a durable store returns from it only once it would survive a kill.
    `runweave.testkit.stores` has the conformance suite.
    """

    async def append(self, appends: Sequence[Append], *, lease: Lease | None = None) -> None:
        """Write to several distinct streams atomically, creating those that do not exist.

        Raises `LeaseLost` if `lease` was released or taken over (expiry alone is allowed), else
        `Conflict` if any stream is not at its expected length.
        """

    async def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[JsonObject]:
        """Give the kept entries from the offset `start` on; none for an unknown stream."""

    async def header(self, stream: str) -> Header | None:
        """Give a stream's header, or None if there is no such stream."""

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
        """List matching streams, newest first. Page with the last one's `position` as `before`."""

    async def delete(
        self, streams: Sequence[str], *, upto: int | None = None, lease: Lease | None = None
    ) -> None:
        """Delete streams atomically: whole, or only their entries below the offset `upto`."""

    async def acquire(self, name: str, seconds: float) -> Lease:
        """Take a lease that is free or has expired; raise `InProgress` if it is live."""

    async def renew(self, lease: Lease, seconds: float) -> None:
        """Make a lease end `seconds` from now; raise `LeaseLost` as `append` does."""

    async def release(self, lease: Lease) -> None:
        """End a lease. One that is already lost is left alone."""

    async def leased_until(self, name: str) -> float | None:
        """Give the Unix time at which a live lease ends, or None if there is none."""


class Indexed(Protocol):
    """An optional method of a store, by which a worker finds due runs without listing the rest."""

    async def statuses(self, low: str, high: str, limit: int) -> list[tuple[str, str, int]]:
        """Give the name, status and length of the first streams with `low <= status < high`.

        They are in the order of their statuses, by code point, and then oldest first.
        """


class Notifying(Protocol):
    """An optional method of a store, by which a worker hears of work sooner than it would poll."""

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        """Call `changed` whenever a status turns into `unread`, or one that begins with `queued`.

        It is given the stream's name if only one did and the store knows which, or else None. This
        goes on until it is cancelled or fails, and returns if the store cannot watch. A call too
        many or too few does no harm.
        """
