"""An execution's streams as one query found them, before its lease was taken.

Every commit under the lease adds to `run:ID`, and all else that a resume reads is in `control:ID`.
So if a write that follows the taking of the lease finds those two as long as they were, the
snapshot is what the lease's holder would have read.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from .._storage.protocol import Append, Header, Store
from .._storage.read_ahead import HeaderWithTail, read_ahead
from .._values.ids import segment
from .control import control_stream
from .journal import run_stream


def read_on_resume(id: str) -> list[str]:
    """Name the streams that a resume reads first."""
    return [run_stream(id), control_stream(id), f"effects:{id}", f"checkpoint:{segment(id)}"]


class Snapshot:
    """What a resume reads first, for a worker that must read the run's job anyway."""

    def __init__(self, id: str, headers: dict[str, Header]) -> None:
        self.id, self.headers = id, headers

    @classmethod
    async def read(cls, store: Store, id: str, others: Sequence[str]) -> Self | None:
        """Read it with `others` of its streams. Gives None if the store cannot in one query."""
        headers = await read_ahead(store, [*read_on_resume(id), *others], id)
        return None if headers is None else cls(id, headers)

    def copies(self, streams: Sequence[str]) -> dict[str, Header]:
        """Give headers whose entries can be read, and are still there for the resume."""
        found = map(self.headers.get, streams)
        return {
            h.stream: replace(h, tail=dict(h.tail)) for h in found if isinstance(h, HeaderWithTail)
        }

    def checks(self) -> tuple[Append, ...]:
        """Give writes that add nothing and conflict if it is out of date, or none if none can."""
        names = run_stream(self.id), control_stream(self.id)
        if not all(name in self.headers for name in names):  # a write would create the stream
            return ()
        return tuple(Append(name, self.headers[name].length) for name in names)
