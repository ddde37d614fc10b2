"""Waiting for other tasks of a resumed program to come to their calls, but never for good."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable

import anyio

_POLL = 0.02


class Patience:
    """Waits only while stored calls keep being claimed. They are finite, so every wait ends."""

    def __init__(self) -> None:
        self._progress = 0.0
        self._signals: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def progress(self, path: str) -> None:
        self._progress = time.monotonic()
        if (signal := self._signals.pop(path, None)) is not None:
            signal.set()

    async def until(self, done: Callable[[], bool], path: str, seconds: float) -> bool:
        """Say whether `done` came true before `seconds` passed with no progress.

        Progress at `path` is noticed at once.
        """
        began, pause = time.monotonic(), _POLL
        while not done():
            if (left := max(began, self._progress) + seconds - time.monotonic()) <= 0:
                return False
            with anyio.move_on_after(min(left, pause)):
                await self._signals[path].wait()
            pause = min(pause * 2, 0.5)
        return True
