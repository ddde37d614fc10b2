"""Saves a context to a store as one stream. Each entry holds a batch of steps.

    {"v": 2, "steps": [...], "by": "process 42 on host"}

After a checkout or compaction the log is written afresh, beginning with an entry that has
`"reset": true`. What is before that entry no longer counts.
"""

import asyncio
import gc
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import anyio

from runweave.core import Conflict, InProgress, InvalidInput, JsonObject, LeaseLost, Leasing, Store
from runweave.core.extend import Chain, HeldLease, parsing, read_with_header, segment
from runweave.core.store import Append, Lease

from .._errors import SessionConflict
from .graph import Graph
from .packing import dump_batches, load_batches
from .state import State
from .types import gc_paused

_LARGE = 10_000
"""The number of artifacts from which loading is worth sparing the garbage collector."""


def require_id(id: str, what: str = "A session id") -> str:
    if not (isinstance(id, str) and id.strip() and len(id) <= 200 and id.isprintable()):
        raise InvalidInput(f"{what} must be printable text of 1 to 200 characters.")
    return id


def session_stream(id: str) -> str:
    return f"session:{segment(require_id(id))}"


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


class Cursor:
    """Loads and saves one stream, and tracks which steps are already in it."""

    def __init__(self, store: Store, stream: str) -> None:
        self.store = store
        self.stream = stream
        self.length = 0
        self._state: State | None = None
        self._saved = 0
        self._position: int | None = None  # tells a stream from a later one of the same name
        self._chain = Chain(stream)  # known while the lease is held
        self._lease: Lease | None = None
        self._saving: asyncio.Task[None] | None = None

    async def load(self) -> State | None:
        with gc_paused():
            state = await self._load()
            if state and len(state.versions) > _LARGE and not gc.get_freeze_count():
                # This counts all that exists as old, and saves two collections that find nothing.
                gc.freeze()
                gc.unfreeze()
            return state

    async def _load(self) -> State | None:
        what = f"The context {self.stream.partition(':')[2]!r}"
        header, entries = await read_with_header(self.store, self.stream, what=what)
        if header is None:
            return None
        with parsing(what):
            start = max((n for n, entry in enumerate(entries) if entry.get("reset")), default=0)
            # Popping frees each entry once it is folded, so its memory serves the next.
            state = load_batches(entry.pop("steps") for entry in entries[start:])
        self.length, self._position = header.length, header.position
        self._state, self._saved = state, len(state.log)
        return state

    def behind(self, state: State) -> bool:
        return len(state.log) > self._saved if self._state is state else bool(state.log)

    def take(self, state: State) -> Iterator[JsonObject]:
        """Yield entries for the unsaved steps, and count those steps as saved."""
        reset = self._state is not state and self.length > 0
        steps = state.log[self._saved if self._state is state else 0 :]
        self._state, self._saved = state, len(state.log)
        batches = dump_batches(steps) if steps else [[]] * (reset or not self.length)
        for number, batch in enumerate(batches):
            yield {"steps": batch} | ({"reset": True} if reset and not number else {})

    @asynccontextmanager
    async def claim(
        self, policy: Leasing | None = None, on_lost: Callable[[LeaseLost], None] | None = None
    ) -> AsyncIterator[None]:
        """Hold the stream's lease. Raises `SessionConflict` if another writer has changed it."""
        async with AsyncExitStack() as stack:
            held = HeldLease(self.store, self.stream, policy=policy, on_lost=on_lost)
            try:
                await stack.enter_async_context(held)
            except InProgress as error:
                raise await self.conflict(busy=True) from error
            header = await self.store.header(self.stream)
            found = (header.length, header.position) if header else (0, None)
            if found[0] != self.length or self._position not in (None, found[1]):
                raise await self.conflict()
            self._chain = Chain.of(header) if header else Chain(self.stream)
            self._lease, self._position = held.lease, found[1]
            try:
                yield
            finally:
                self._lease = None

    async def save(self, graph: Graph) -> None:
        """Save new steps atomically. If cancelled, wait briefly for the write to finish."""
        while self._saving is not None and not self._saving.done():
            await asyncio.wait([self._saving])
        if self.length and not self.behind(graph.state):
            return
        self._saving = saving = asyncio.create_task(self._write(graph.state))
        try:
            await asyncio.shield(saving)
        except asyncio.CancelledError:
            with anyio.move_on_after(5, shield=True):
                await asyncio.gather(saving, return_exceptions=True)
            raise

    async def _write(self, state: State) -> None:
        async with nullcontext() if self._lease else self.claim():
            before = self._state, self._saved
            kind, by = self.stream.partition(":")[0], {"by": _this_process()}
            try:
                entries = (entry | by for entry in self.take(state))
                append = Append(self.stream, self.length, entries, kind=kind)
                chain = self._chain.seal(append, restart=before[0] is not state)
                await self.store.append([append], lease=self._lease)
            except BaseException as error:
                self._state, self._saved = before
                if isinstance(error, Conflict):
                    raise await self.conflict() from error
                raise
            start, self.length, self._chain = self.length, chain.length, chain
            if before[0] is not state and start:
                await self.store.delete([self.stream], upto=start, lease=self._lease)

    def forget(self) -> None:
        """Reset the cursor after its stream was deleted."""
        self.length, self._state, self._saved, self._position = 0, None, 0, None
        self._chain = Chain(self.stream)

    async def conflict(self, *, busy: bool = False) -> SessionConflict:
        """Give the error for a stream that another holds or has changed, naming both writers."""
        header = await self.store.header(self.stream)
        last = await self.store.read(self.stream, header.length - 1) if header else []
        other, own = last[-1].get("by") if last else None, _this_process()
        if busy:
            fact = "is in use elsewhere" + (f", and was last written by {other}" if other else "")
        else:
            fact = f"has been changed by {other}" if other else "has been deleted"
        kind, _, name = self.stream.partition(":")
        return SessionConflict(
            f"The {kind} {name!r} {fact}, so this writer, {own}, wrote nothing. "
            + ("Wait for that turn to end." if busy else "Open it again, and merge this into it."),
            metadata={"context.writers": [other, own] if other else [own]},
        )
