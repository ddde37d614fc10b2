"""The stream `control:ID`: messages sent to an execution from outside, without its lease.

    {"item": ITEM_ID, ...}    an answer or a settlement
    {"t": "signal", ...}      a signal, with its `name`, `id` and `value`
    {"t": "cancel"}           a cancel request
    {"t": "queued"}           another invocation has been asked for, though the run had ended

Its header's status is `unread` until the run has read it all, or for a job, until a worker has.
"""

import time
from contextlib import suppress
from typing import Self

from .._storage.checksums import FORMAT, read_stream, seal
from .._storage.protocol import Append, Header, Store
from .._values.errors import Conflict
from .._values.frozen import frozen
from .._values.json import JsonObject
from .journal import no_such_execution, run_stream
from .summary import ENDED, Summary


@frozen
class Control:
    """An execution's answers, signals and cancel requests, for packages that dispatch runs."""

    id: str
    entries: list[JsonObject]

    @classmethod
    async def read(cls, store: Store, id: str, header: Header | None = None) -> Self:
        """Read all that has been sent to an execution, which need not have begun."""
        return cls(id, await read_stream(store, control_stream(id), header=header))

    @staticmethod
    async def unread(store: Store) -> list[Header]:
        """List the unread control streams. The `root` of each is its execution's id."""
        return await store.headers(kind="control", status="unread")

    @staticmethod
    async def queue(store: Store, id: str) -> None:
        """Say that an execution will be run again, so that a cancel request from now on holds."""
        header = await store.header(run_stream(id))
        if header is not None and header.status in ENDED:
            await _send(store, id, {"t": "queued"})

    @staticmethod
    async def mark_read(store: Store, id: str, length: int) -> Append:
        """Give a write that ends `unread`. It conflicts unless there are still `length` entries."""
        return await seal(store, marked_read(id, length))

    @property
    def answered(self) -> set[str]:
        """The ids of the inbox items that have a reply."""
        return {entry["item"] for entry in self.entries if "item" in entry}

    def cancelled_since(self, offset: int) -> bool:
        """Say whether there is a cancel request from an offset on, handled already or not."""
        return any(entry.get("t") == "cancel" for entry in self.entries[offset:])

    async def stops_next_run(self, store: Store) -> bool:
        """Say whether the next invocation will be cancelled as it begins."""
        header = await store.header(run_stream(self.id))
        used = (
            0
            if header is None
            else self._first_live_offset(header.status, Summary.of(header).control)
        )
        return self.cancelled_since(used)

    async def has_ended(self, store: Store) -> bool:
        """Say whether the execution has ended and is not queued again, or raise `NotFound`."""
        if (header := await store.header(run_stream(self.id))) is None:
            if not (others := await store.headers(root=self.id)):
                raise no_such_execution(self.id)
            return any(other.kind == "job" and other.status in ENDED for other in others)
        if header.status == "failed":  # its worker may be about to have it retried
            jobs = await store.headers(root=self.id, kind="job")
            if any(job.status not in ENDED for job in jobs):
                return False
        later = self.entries[Summary.of(header).control :]
        return header.status in ENDED and not any(entry.get("t") == "queued" for entry in later)

    def _first_live_offset(self, status: str | None, handled: int) -> int:
        """Give the offset from which cancel requests hold for the next invocation.

        A run that has ended has nothing left to stop, until it is queued again.
        """
        if status not in ENDED:
            return handled
        later = range(handled, len(self.entries))
        queued = (at for at in later if self.entries[at].get("t") == "queued")
        return max(queued, default=len(self.entries))


def control_stream(id: str) -> str:
    return f"control:{id}"


def marked_read(id: str, length: int, entries: list[JsonObject] | None = None) -> Append:
    """Give the write that marks a control stream as read, with any entries to add."""
    stream = control_stream(id)
    return Append(stream, length, entries or (), kind="control", root=id, status="read")


async def send_control(store: Store, id: str, entry: JsonObject, *, expected: int) -> None:
    """Append to an execution's control stream, which needs no lease, and mark it `unread`."""
    stream, entry = control_stream(id), {"v": FORMAT, "time": time.time(), **entry}
    append = Append(stream, expected, [entry], kind="control", root=id, status="unread")
    await store.append([await seal(store, append)])


async def request_cancel(store: Store, id: str) -> None:
    """Cancel an execution in any process: a live one at once, another when it is next run.

    That holds for one that waits, was killed or is queued. One that has ended is left alone, and
    so is its next invocation.
    """
    if not await store.headers(root=id, limit=1):  # one that is only queued has no `run:` stream
        raise no_such_execution(id)
    await _send(store, id, {"t": "cancel"})


async def _send(store: Store, id: str, entry: JsonObject) -> None:
    while True:
        header = await store.header(control_stream(id))
        with suppress(Conflict):
            return await send_control(store, id, entry, expected=header.length if header else 0)
