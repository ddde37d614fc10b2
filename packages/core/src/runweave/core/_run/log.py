"""Gathers the entries of one of an execution's streams until its next commit."""

from typing import TYPE_CHECKING

from .._storage.checksums import FORMAT
from .._storage.protocol import Append
from .._values.json import JsonObject, dump_json

if TYPE_CHECKING:
    from .execution import Execution


class Log:
    """One stream of an execution. Appending gathers, and `Execution.flush` makes it durable."""

    def __init__(self, execution: "Execution", stream: str, kind: str, length: int) -> None:
        self.stream = stream
        self.length = length
        """The number of entries, the gathered ones included."""
        self.status: str | None = None
        """What the next flush of this stream puts in its header."""
        self._execution = execution
        self._kind = kind
        self._rows: list[str] = []
        self._is_progress = True  # False for bookkeeping, which a refused rerun does not store

    def append(self, entry: JsonObject, *, aside: bool = False) -> None:
        """Gather an entry, which must be JSON. The keys `v` and `at` are added to it.

        One that is `aside` is stored even by a refused rerun, and leaves that rerun refused.
        """
        self.length += 1
        execution = self._execution
        if execution.store is not None:
            self._rows.append(dump_json({"v": FORMAT, "at": execution._commits, **entry}))
            execution._gather(self, aside)

    def _take(self) -> Append:
        expected, root = self.length - len(self._rows), self._execution.id
        append = Append(self.stream, expected, kind=self._kind, root=root, status=self.status)
        append.rows, self._rows = self._rows, []
        return append
