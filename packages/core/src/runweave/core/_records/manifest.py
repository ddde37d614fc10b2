"""Detects that one of an execution's streams is missing or truncated.

Each commit puts totals of the streams written under the lease in the summary of `run:ID`:

    "#streams": {KIND: [ENTRIES, SUM_OF_LAST_CRCS]}

So its size does not grow with the number of streams, and one listing of headers checks it. The
control stream is written by others, so the summary can only say how much of it has been read.
"""

from collections.abc import Iterable, Sequence
from typing import Self

from .._storage.checksums import (
    Chain,
    Encoded,
    damaged,
    encode_rows,
    is_sealed,
    read_stream,
    require_format,
)
from .._storage.protocol import Append, Header, Store
from .._values.errors import parsing
from .._values.json import JsonObject, load_entry
from .control import control_stream
from .journal import run_stream

_TOTALS = "#streams"


class Manifest:
    """Tracks the length and checksum of an execution's streams, and checksums each commit."""

    def __init__(self, id: str) -> None:
        self._id = id
        self._journal = run_stream(id)
        self._chains: dict[str, Chain] = {}
        self._listed: dict[str, Header] = {}  # at `load`
        self._totals: dict[str, list[int]] = {}

    @classmethod
    async def load(
        cls, store: Store, id: str, *, strict: bool = False, found: dict[str, Header] | None = None
    ) -> Self:
        """Check an execution's headers against each other, and the last entry of its journal.

        Raises `CorruptData` if one is changed, or a stream is lost or cut back. Work whose
        checkpoints are all gone is rebuilt from its effects, so that raises only if `strict`.
        A caller that has read the headers ahead gives them as `found`.
        """
        manifest = cls(id)
        headers = await store.headers(root=id) if found is None else list(found.values())
        for header in headers:
            chain = manifest._chains[header.stream] = Chain.of(header)
            manifest._count(chain, 1)
            manifest._listed[header.stream] = header
        if journal := next((h for h in headers if h.stream == manifest._journal), None):
            await manifest._check(store, journal, headers, strict)
            last = await read_stream(store, journal.stream, journal.length - 1, header=journal)
            now = [] if last else await store.headers(root=id)
            if any(header.position == journal.position for header in now):  # so not just deleted
                manifest.require(journal.stream, 0)
        elif manifest._totals:
            await read_stream(store, manifest._journal, 0, 1)  # it may be there, under another root
            raise damaged(manifest._journal, 0, "it is lost, while others of its execution remain")
        return manifest

    def __contains__(self, stream: object) -> bool:
        """Say whether a stream was there at `load`."""
        return stream in self._listed

    def listed(self, stream: str) -> Header | None:
        """Give a stream's header as it was at `load`."""
        return self._listed.get(stream)

    def require(self, stream: str, length: int) -> None:
        """Raise `CorruptData` if fewer entries were read than were listed, as with a bad index."""
        if (header := self.listed(stream)) and length < header.length:
            raise damaged(stream, length, f"entry {length} cannot be found")

    def seal(self, appends: Sequence[Append]) -> Sequence[Append]:
        """Add checksums to the appends of one commit, one of which is to `run:ID`."""
        [journal] = [append for append in appends if append.stream == self._journal]
        for append in appends:
            if append is not journal:
                self.extend(append, encode_rows(append.rows))
        self.end_commit(journal, encode_rows(journal.rows), load_entry(journal.summary or "{}"))
        return appends

    def extend(self, append: Append, entries: Iterable[Encoded]) -> None:
        """As `Chain.extend`, for any stream but `run:ID`."""
        chain = self._chains.get(append.stream) or self._begin(append)
        self._count(chain, -1)
        chain.counted = append.kind != "control"
        chain.extend(append, entries)
        self._count(chain, 1)

    def end_commit(self, append: Append, entries: Iterable[Encoded], summary: JsonObject) -> None:
        """As `Chain.extend`, for `run:ID`, whose summary is given the totals of the others."""
        summary[_TOTALS] = self._totals
        (self._chains.get(append.stream) or self._begin(append)).extend(append, entries, summary)

    def _begin(self, append: Append) -> Chain:
        chain = self._chains[append.stream] = Chain(append.stream, length=append.expected)
        return chain

    def _count(self, chain: Chain, sign: int) -> None:
        if chain.counted:
            total = self._totals.setdefault(str(chain.kind), [0, 0])
            total[0] += sign * chain.length
            total[1] = (total[1] + sign * int(chain.crc or "0", 16)) % 2**32

    async def _check(
        self, store: Store, journal: Header, headers: Iterable[Header], strict: bool
    ) -> None:
        require_format(journal.summary, f"The execution {self._id!r}")
        stored = journal.summary.get(_TOTALS, {}) if is_sealed(journal) else {}
        for kind in sorted(stored.keys() | self._totals.keys()):
            wanted, found = stored.get(kind, [0, 0]), self._totals.get(kind, [0, 0])
            if wanted == found:
                continue
            if found[0] > wanted[0]:
                fact = f"it ends before the last commit to its {kind} streams"
                raise damaged(journal.stream, journal.length, fact)
            names = [header.stream for header in headers if header.kind == kind]
            if not names:
                await read_stream(store, f"{kind}:{self._id}")  # it may be there, as above
                if kind == "checkpoint" and not strict:
                    continue
            if len(names) > 1 or (not names and kind != "effects"):
                fact = f"its {kind} streams hold {found[0]} of the {wanted[0]} entries written"
                raise damaged(f"{kind}:{self._id}", None, fact, f"The execution {self._id!r}")
            fact = f"it holds {found[0]} of the {wanted[0]} entries that were written"
            raise damaged(names[0] if names else f"{kind}:{self._id}", found[0], fact)
        control = self._chains.get(name := control_stream(self._id)) or Chain(name)
        with parsing(f"The execution {self._id!r}"):
            is_cut = is_sealed(journal) and control.length < journal.summary.get("control", 0)
        if is_cut:
            await read_stream(store, name)
            raise damaged(name, control.length, f"entry {control.length} is lost")
