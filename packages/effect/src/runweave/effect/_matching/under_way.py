"""Letting the calls of other tasks end before a run stops, to be resumed later.

`Waiting`, a rate limit or a spent budget makes `asyncio.gather` and a task group cancel their other
tasks, and a call that is cancelled half way is in doubt. A call deals only with those in the same
enclosing attempt, which does the same when the error leaves it. So no two wait for each other.
"""

import asyncio

import anyio

from .._basics.record import ancestors_of, is_within
from .._basics.request import EffectCall

_POLL = 0.01
_ITERATIONS = 16
"""The iterations of the event loop that `Waiting` gets to rise through the tasks above its own."""


class UnderWay:
    def __init__(self) -> None:
        self.attempts: list[str] = []
        """The paths of the attempts that have started, and would be in doubt if cancelled."""
        self.stopping: list[str] = []
        """Where a call is waiting for the attempts beside it, and holding back new ones."""
        self.rising: list[str] = []
        """Where a call has only just raised such an error."""

    async def let_end(self, path: str, seconds: float) -> None:
        """Hold back the error of the call at `path` while attempts beside it are under way."""
        around = self._around(path)
        self.stopping.append(around)
        try:
            with anyio.move_on_after(seconds):
                while any(each != around and is_within(each, around) for each in self.attempts):
                    await anyio.sleep(_POLL)
        finally:
            self.stopping.remove(around)
        self.rising.append(around)
        self._count_down(around, _ITERATIONS)

    async def admit(self, path: str) -> None:
        """Hold back a new attempt while a call beside it is about to raise such an error."""
        around = self._around(path)
        while around in self.stopping or around in self.rising:
            await anyio.sleep(_POLL if around in self.stopping else 0)

    def _around(self, path: str) -> str:
        # A handler may make calls on the run outside it, so their paths are not below its own.
        if (outer := EffectCall.current()) is not None and outer.path in self.attempts:
            return outer.path
        return next((above for above in ancestors_of(path) if above in self.attempts), "")

    def _count_down(self, around: str, left: int) -> None:
        if left:
            asyncio.get_running_loop().call_soon(self._count_down, around, left - 1)
        else:
            self.rising.remove(around)
