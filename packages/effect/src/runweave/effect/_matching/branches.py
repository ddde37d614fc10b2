"""Keeping a run going while one of its tasks sleeps and another still has calls to make.

A call that has to wait is paused. Once every call under way is paused, or only encloses one that
is, the run is idle, and the paused calls are let go to raise `Waiting`. The deepest go first and
pause again in each enclosing call, so that none is cancelled half way by a faster sibling.

Only calls are seen. A task that awaits anything else does not keep the run from being idle.
"""

import asyncio
import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass

_TURNS = 16
"""The turns of the event loop that tasks get to come to their next call."""


@dataclass(slots=True, eq=False, repr=False)
class Frame:
    """A call under way."""

    owner: "Branches"
    above: "Frame | None"
    paused: int = 0
    """How many calls are paused at or below it."""
    is_open: bool = True


_FRAME: ContextVar[Frame | None] = ContextVar("runweave.frame", default=None)


class Branches:
    def __init__(self) -> None:
        self._busy = 0  # the open frames with nothing paused at or below them
        self._paused: dict[int, list[asyncio.Future[None]]] = {}  # by depth
        self._ready: list[tuple[float, int, asyncio.Future[None]]] = []
        self._order = 0
        self._turns = 0  # left until the next release; 0 if none is planned

    def enter(self) -> Token[Frame | None]:
        """Note that the calling task begins a call."""
        above = _FRAME.get()
        frame = Frame(self, above if above is not None and above.owner is self else None)
        self._busy += 1
        return _FRAME.set(frame)

    def leave(self, token: Token[Frame | None]) -> None:
        frame = _FRAME.get()
        assert frame is not None
        _FRAME.reset(token)
        frame.is_open = False
        self._busy -= not frame.paused
        if self._paused:
            self._plan_release()

    @contextmanager
    def pause(self) -> Iterator[asyncio.Future[None]]:
        """Pause the current call, and give a future that is done when it should raise `Waiting`."""
        frames, frame = [], _FRAME.get()
        while frame is not None:
            frames.append(frame)
            frame = frame.above
        self._count(frames, 1)
        idle = asyncio.get_running_loop().create_future()
        self._paused.setdefault(len(frames), []).append(idle)
        self._plan_release()
        try:
            yield idle
        finally:
            idle.cancel()
            self._count(frames, -1)

    async def take_turn(self, time: float) -> None:
        """Let waits that are over go on one by one, earliest first, so a race has one winner."""
        turn = asyncio.get_running_loop().create_future()
        self._order += 1
        heapq.heappush(self._ready, (time, self._order, turn))
        self._plan_release()
        await turn

    def _count(self, frames: list[Frame], change: int) -> None:
        for frame in frames:
            was_busy, frame.paused = not frame.paused, frame.paused + change
            if frame.is_open:
                self._busy += (not frame.paused) - was_busy

    def _plan_release(self) -> None:
        if not self._turns:
            asyncio.get_running_loop().call_soon(self._count_down)
        self._turns = _TURNS

    def _count_down(self) -> None:
        self._turns -= 1
        if self._turns:
            asyncio.get_running_loop().call_soon(self._count_down)
        elif self._ready:
            _finish(heapq.heappop(self._ready)[2])
            self._plan_release()
        elif self._paused and not self._busy:
            for idle in self._paused.pop(max(self._paused)):
                _finish(idle)
            self._plan_release()


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
