"""Making the calls of a resumed run return in the order in which they first ended."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterable
from itertools import takewhile

from .._basics.record import Call

_MOST_HALVINGS = 10


class ReplayOrder:
    """The calls of one run that have yet to return. New work goes after all that is replayed.

    A call waits only briefly for earlier ones that nobody has asked for, and each time that such a
    wait runs out, the next is half as long. So a program that has changed loses little time.
    """

    def __init__(self, calls: Iterable[Call]) -> None:
        ended = sorted((call.ended, call.path, call) for call in calls if call.ended is not None)
        self._pending = OrderedDict((path, call) for _, path, call in ended)
        self._place = {path: place for place, path in enumerate(self._pending)}
        self._waiting: dict[str, asyncio.Event] = {}
        self._halvings = 0

    def __bool__(self) -> bool:
        return bool(self._pending) and self._halvings < _MOST_HALVINGS

    async def wait(self, call: Call, began: float, seconds: float) -> None:
        """Return when it is the call's time to return, or `seconds` after it `began`."""
        path = call.path
        if path not in self._pending:
            self._pending[path], self._place[path] = call, len(self._place)
        if call.task is None:  # the run's own task cannot wait for itself
            self._skip_own_before(path)
        if next(iter(self._pending)) == path:
            self.skip(path)
            return
        ready = self._waiting[path] = asyncio.Event()
        left = began + seconds / 2**self._halvings - time.monotonic()
        timer = asyncio.get_running_loop().call_later(left, self._give_up, path, self._halvings)
        try:
            await ready.wait()
        finally:
            timer.cancel()
            self.skip(path)

    def skip(self, path: str) -> None:
        """Let nothing wait for the call at a path any more."""
        self._waiting.pop(path, None)
        if self._pending.pop(path, None) is None or not self._pending:
            return
        if (ready := self._waiting.pop(next(iter(self._pending)), None)) is not None:
            ready.set()

    def _skip_own_before(self, path: str) -> None:
        earlier = takewhile(lambda call: call.path != path, self._pending.values())
        for call in [call for call in earlier if call.task is None]:
            self.skip(call.path)

    def _give_up(self, path: str, halvings: int) -> None:
        """Let a call go on, and before it the earlier ones that wait."""
        self._halvings, place = max(self._halvings, halvings + 1), self._place
        due = [each for each in self._waiting if place[each] <= place[path]]
        for each in sorted(due, key=place.__getitem__):
            self._waiting.pop(each).set()
