"""The clock, as a protocol so that tests can replace it."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Clock(Protocol):
    """A source of time and timers, all in seconds."""

    def time(self) -> float:
        """Give the Unix time, which may jump."""

    def monotonic(self) -> float:
        """Give the time that deadlines use, which never goes back."""

    async def sleep(self, seconds: float) -> None:
        """Wait for that long."""

    def call_at(self, when: float, callback: Callable[[], None]) -> Callable[[], None]:
        """Call back once `monotonic` reaches `when`; the returned function cancels that."""


class SystemClock:
    """The machine's clock, with timers on the running event loop."""

    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def call_at(self, when: float, callback: Callable[[], None]) -> Callable[[], None]:
        return asyncio.get_running_loop().call_later(when - time.monotonic(), callback).cancel


SYSTEM_CLOCK: Clock = SystemClock()
"""The machine's clock, and the default of every `clock=`."""


def clock_of(store: object) -> Clock:
    """Give the clock that a store was made with, or the machine's if it shows none."""
    clock: Clock = getattr(store, "clock", None) or SYSTEM_CLOCK
    return clock if hasattr(clock, "time") else SYSTEM_CLOCK
