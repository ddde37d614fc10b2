"""The open runs that have to end before their owner does."""

import asyncio
from typing import Protocol

import anyio

from .._limits.cancellation import Cancellation
from .._storage.lease import GRACE


class Child(Protocol):
    def cancel(self) -> None: ...


class Children:
    __slots__ = ("_ended", "_open")

    def __init__(self) -> None:
        self._open: dict[Child, None] = {}
        self._ended: asyncio.Event | None = None

    def add(self, child: Child) -> None:
        self._open[child] = None

    def discard(self, child: Child) -> None:
        self._open.pop(child, None)
        if self._ended and not self._open:
            self._ended.set()

    async def stop(self, owner: Cancellation) -> None:
        """Stop what is still under way: child runs, and effects such as `gather` leaves behind."""
        if self._open or owner._guards:
            with anyio.move_on_after(GRACE, shield=True):
                if self._open:
                    self._ended = asyncio.Event()
                    for child in list(self._open):
                        child.cancel()
                    await self._ended.wait()
                await owner._stop_below()
