"""Holding a lease: taking it, renewing it while the work runs, and giving it back."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import anyio

from ._clock import SYSTEM_CLOCK, Clock
from ._errors import InProgress, InvalidInput, LeaseLost, StoreError
from ._store import Lease, Store

GRACE = 5.0
"""How long clean-up may go on after cancellation, in seconds."""


@dataclass(frozen=True, slots=True)
class Leasing:
    """A run policy for leases."""

    seconds: float = 30.0
    """How long a silent owner keeps its lease."""
    wait: bool = False
    """Whether to wait for a live owner, within the deadline, instead of raising `InProgress`."""
    poll: float = 0.5
    """How often to look for a cancel request, or for the lease that is being waited for."""

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.poll > 0):
            raise InvalidInput("A lease's length and its polling interval must be above zero.")


class HeldLease:
    """A lease that is renewed for as long as its `async with` block runs.

    `on_lost` hears of a takeover, and `on_tick` runs at every poll. A renewal or tick that fails
    for another reason is just tried again: fencing, not renewal, is what keeps writes safe.
    """

    lease: Lease

    def __init__(
        self,
        store: Store,
        name: str,
        *,
        policy: Leasing | None = None,
        clock: Clock = SYSTEM_CLOCK,
        on_lost: Callable[[LeaseLost], None] | None = None,
        on_tick: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._store = store
        self._name = name
        self._policy = policy or Leasing()
        self._clock = clock
        self._on_lost = on_lost
        self._on_tick = on_tick

    async def __aenter__(self) -> Self:
        while True:
            try:
                self.lease = await self._acquire()
                break
            except InProgress:
                if not self._policy.wait:
                    raise
            await self._clock.sleep(self._policy.poll)
        self._heart = asyncio.create_task(self._beat(self._clock.monotonic()))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._heart.cancel()
        try:
            await self._release()
        except asyncio.CancelledError:  # a task's own cancellation passes any shield
            await self._release()
            raise

    async def _release(self) -> None:
        with anyio.move_on_after(GRACE, shield=True):
            with suppress(StoreError):  # it will expire
                await self._store.release(self.lease)
            if not self._heart.done():
                await asyncio.wait([self._heart])

    async def _acquire(self) -> Lease:
        taking = asyncio.create_task(self._store.acquire(self._name, self._policy.seconds))
        try:
            return await asyncio.shield(taking)
        except asyncio.CancelledError:
            with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
                await self._store.release(await taking)
            raise

    async def _beat(self, renewed: float) -> None:
        seconds = self._policy.seconds
        pause = min(seconds / 3, self._policy.poll) if self._on_tick else seconds / 3
        while True:
            await self._clock.sleep(pause)
            try:
                if (now := self._clock.monotonic()) - renewed >= seconds / 4:
                    await self._store.renew(self.lease, seconds)
                    renewed = now
                if self._on_tick:
                    await self._on_tick()
            except LeaseLost as lost:
                if self._on_lost:
                    self._on_lost(lost)
                return
            except Exception:
                continue
