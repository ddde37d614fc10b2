"""One stream of an execution, whose entries wait for the next commit."""

from collections.abc import Hashable
from typing import Any, Protocol

from .._records.manifest import Manifest
from .._records.templates import RowWriter
from .._storage.checksums import FORMAT, ROWS, Encoded, encode_entry
from .._storage.protocol import Append, Store
from .._values.json import JsonObject


class _Committer(Protocol):
    """An `Execution`, as far as a log needs it."""

    store: Store | None
    _commits: int
    _logs: "list[Log]"

    def _mark_dirty(self, log: "Log", aside: bool) -> None: ...


class Log:
    """One stream of an execution. Entries are buffered until `Execution.flush` stores them."""

    def __init__(self, execution: _Committer, stream: str, kind: str, length: int) -> None:
        self.stream = stream
        self.length = length
        """The number of entries, the buffered ones included."""
        self.status: str | None = None
        """What the next flush of this stream puts in its header."""
        self._execution = None if execution.store is None else execution  # while it can store
        if self._execution is not None:
            execution._logs.append(self)
        self._kind = kind
        self._entries: list[Encoded] = []
        self._writer: RowWriter | None = None
        self._rows: list[Any] = []  # of the last entry, while more may join them
        self._rows_at = 0
        self._is_progress = True  # False for bookkeeping, which a refused rerun does not store

    def append(self, entry: JsonObject, *, aside: bool = False) -> None:
        """Buffer an entry, which must be JSON. The keys `v` and `at` are added to it.

        One that is `aside` is stored even by a refused rerun, and leaves that rerun refused.
        """
        self.length += 1
        if (execution := self._execution) is not None:
            if self._rows:
                self._end_rows()
            self._entries.append(encode_entry({"v": FORMAT, "at": execution._commits, **entry}))
            execution._mark_dirty(self, aside)

    def append_row(self, record: JsonObject, like: Hashable) -> None:
        """Buffer a record that is much like the others with that `like`, to be stored as a row.

        It must not change afterwards. Rows that follow each other in a commit share an entry, which
        `RowReader` reads.
        """
        if (execution := self._execution) is not None:
            if self._rows and self._rows_at != execution._commits:
                self._end_rows()
            if not self._rows:
                self.length, self._rows_at = self.length + 1, execution._commits
            self._writer = self._writer or RowWriter()
            self._rows += self._writer.rows((like, *record), record)
            execution._mark_dirty(self, False)

    def _end_rows(self) -> None:
        self._entries.append(encode_entry({ROWS: self._rows, "at": self._rows_at}))
        self._rows = []

    def _take_buffered(self, root: str, manifest: Manifest) -> Append:
        if self._rows:
            self._end_rows()
        entries, self._entries = self._entries, []
        expected = self.length - len(entries)
        append = Append(self.stream, expected, kind=self._kind, root=root, status=self.status)
        manifest.extend(append, entries)
        return append
