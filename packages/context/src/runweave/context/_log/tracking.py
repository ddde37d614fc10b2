"""Records what the running producer call reads."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from runweave.core import Run

from .records import Query, Version


class Group(NamedTuple):
    """The correlation key of a call, and the consumes that trigger its reactor by key."""

    reactor: str
    key: Hashable
    consumes: Sequence[Any]


class Reads:
    """What one call has read from one context. Tasks and threads that it starts share it."""

    __slots__ = ("absorbed", "group", "open", "outer", "owner", "queries", "run", "seen")

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.run: Run | None = None
        """The run above the call's own, whose events are stored even if the call does not act."""
        self.outer = CURRENT.get()
        self.seen: dict[str, Version | None] = {}
        self.queries: dict[Query, None] = {}
        self.group: Group | None = None
        self.open = True
        self.absorbed: tuple[Reads, ...] = ()

    def absorb(self, other: "Reads") -> None:
        for id, version in other.seen.items():
            self.seen.setdefault(id, version)
        self.queries.update(other.queries)


CURRENT: ContextVar[Reads | None] = ContextVar("runweave.context.reads", default=None)


def reads_of(owner: object) -> Reads | None:
    """Find the running call on a context. Calls nest if a producer runs another context."""
    reads = CURRENT.get()
    while reads is not None and not (reads.owner is owner and reads.open):
        reads = reads.outer
    return reads


@contextmanager
def separate_reads(owner: object) -> Iterator[Reads]:
    """Track a block's reads separately from those of the running call."""
    outer = reads_of(owner)
    reads = Reads(owner)
    if outer is not None:
        reads.run, reads.group = outer.run, outer.group
    token = CURRENT.set(reads)
    try:
        yield reads
    finally:
        CURRENT.reset(token)
