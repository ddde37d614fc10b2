"""Holding a lease: taking it, renewing it while the work runs, and giving it back.

A thread cannot be cancelled, so it may outlive its run, its store's `async with` and its event
loop. Its lease then passes to a renewal thread, which opens the store on a loop of its own.

The stores are imported as a lease is taken, since a run that has none needs only `Leasing`. Any
later, an import could fail and leave the lease held, as when a tool has used up the open files.
"""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import field
from typing import Any, Self

import anyio

from .._values.clock import SYSTEM_CLOCK, Clock
from .._values.errors import InProgress, InvalidInput, LeaseLost, StoreError
from .._values.frozen import frozen
from .._values.thread import ThreadCall
from .locked import require_key
from .protocol import Header, Lease, Store

GRACE = 5.0
"""How long clean-up may go on after cancellation, in seconds."""

_PENDING_RELEASES: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references


@frozen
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


@frozen
class EarlyLeasing(Leasing):
    """`Leasing` whose lease can be asked for before the run opens, to share another's commit."""

    _taking: dict[str, asyncio.Task[Lease]] = field(default_factory=dict)
    _found: dict[asyncio.Task[Lease], dict[str, Header]] = field(default_factory=dict)

    def ask(self, store: Store, name: str) -> None:
        """Begin to take a lease, for the first run that opens under that name."""
        self._taking[name] = asyncio.create_task(store.acquire(name, self.seconds))

    def pass_on(self, name: str, found: dict[str, Header]) -> None:
        """Spare that run the reading of its streams, which a write has just found unchanged.

        That counts only if the lease was taken by then.
        """
        if (taking := self._taking[name]).done():
            self._found[taking] = found

    async def give_back(self, store: Store) -> None:
        """Release a lease that no run has used."""
        self._found.clear()
        while self._taking:
            await _give_back(store, self._taking.popitem()[1])


async def _give_back(store: Store, taking: asyncio.Task[Lease]) -> None:
    with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
        await store.release(await taking)


class HeldLease:
    """A lease that is renewed for as long as its `async with` block runs.

    `on_lost` runs on a takeover, and `on_tick` runs at every poll. A renewal or tick that fails
    for another reason is just tried again: fencing, not renewal, is what keeps writes safe.
    """

    lease: Lease
    found: dict[str, Header] | None = None
    """The streams as they were when the lease was taken, if `EarlyLeasing` passed them on."""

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
        from .encrypted import beneath_encryption
        from .group_commit import GroupStore
        from .memory import MemoryStore

        self._store = store
        self._bare = beneath_encryption(store)
        self._name = name
        self._policy = policy or Leasing()
        self._clock = clock
        self._on_lost = on_lost
        self._on_tick = on_tick
        # Another store, or a test's clock, may work only on this loop.
        self._is_movable = (
            isinstance(self._bare, GroupStore | MemoryStore) and clock is SYSTEM_CLOCK
        )

    async def __aenter__(self) -> Self:
        await require_key(self._store)
        while True:
            try:
                self.lease = await self._acquire()
                break
            except InProgress:
                if not self._policy.wait:
                    raise
            await self._clock.sleep(self._policy.poll)
        self._heartbeat = asyncio.create_task(self._renew_forever(self._clock.monotonic()))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._heartbeat.cancel()
        try:
            await self._release()
        except asyncio.CancelledError:  # a task's own cancellation passes any shield
            await self._release()
            raise
        finally:
            del self._heartbeat  # its traceback holds this lease, which would be a cycle

    async def _release_after(self, work: Collection[asyncio.Future[Any]]) -> None:
        """End the block now, and the lease once all of `work` has ended."""
        work = [each for each in work if not each.done()]
        threads = [each for each in work if isinstance(each, ThreadCall)]
        if not work:
            await self.__aexit__()
        elif self._is_movable and len(threads) == len(work):
            await self._move_to_thread(threads)
        else:
            _PENDING_RELEASES.add(
                task := asyncio.create_task(self._release_when_done(work, threads))
            )
            task.add_done_callback(_PENDING_RELEASES.discard)
            with anyio.CancelScope(shield=True):
                await asyncio.sleep(0)  # a task that has not begun cannot see its cancellation

    async def _release_when_done(
        self, work: list[asyncio.Future[Any]], threads: list[ThreadCall]
    ) -> None:
        try:
            await asyncio.wait(work)
        except asyncio.CancelledError:  # the loop is ending
            from .group_commit import GroupStore

            opens = isinstance(self._bare, AbstractAsyncContextManager)
            if threads and (isinstance(self._bare, GroupStore) or not opens):
                await self._move_to_thread(threads)
            raise
        await self.__aexit__()

    async def _move_to_thread(self, threads: list[ThreadCall]) -> None:
        """Start a renewal thread, and wait until it has taken over the lease."""
        from .encrypted import stored_lease

        self._heartbeat.cancel()
        lease = stored_lease(self._store, self.lease)
        renewer = _RenewalThread(self._bare, lease, self._policy, threads)
        with anyio.move_on_after(GRACE, shield=True):
            try:
                # A store may tie a lease to whoever renewed it last, so finish ours first.
                with suppress(StoreError):
                    await self._store.renew(self.lease, self._policy.seconds)
            finally:
                renewer.start()
            await asyncio.wait([asyncio.wrap_future(renewer.ready), self._heartbeat])

    async def _release(self) -> None:
        with anyio.move_on_after(GRACE, shield=True):
            with suppress(StoreError):  # it will expire
                await self._store.release(self.lease)
            if not self._heartbeat.done():
                await asyncio.wait([self._heartbeat])

    async def _acquire(self) -> Lease:
        store, name, policy = self._store, self._name, self._policy
        early = None
        if isinstance(policy, EarlyLeasing) and (early := policy._taking.pop(name, None)):
            found = policy._found.pop(early, None)
            if early.done():
                lease, self.found = early.result(), found
                return lease
        taking = early or asyncio.create_task(store.acquire(name, policy.seconds))
        try:
            return await asyncio.shield(taking)
        except asyncio.CancelledError:
            await _give_back(store, taking)
            raise

    async def _renew_forever(self, renewed: float) -> None:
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


class _RenewalThread(threading.Thread):
    """Renews a lease until some threads have ended, and then releases it."""

    def __init__(
        self, store: Store, lease: Lease, policy: Leasing, threads: list[ThreadCall]
    ) -> None:
        super().__init__(name=f"runweave lease on {lease.name}", daemon=False)
        self.ready: concurrent.futures.Future[None] = concurrent.futures.Future()
        """Done once the first renewal has been made, or has failed."""
        self._store, self._lease, self._seconds = store, lease, policy.seconds
        self._threads = threads

    def run(self) -> None:
        asyncio.run(self._keep())

    async def _keep(self) -> None:
        from .group_commit import GroupStore

        store, ends = self._store, (asyncio.wrap_future(each._ended) for each in self._threads)
        ended = asyncio.gather(*ends, return_exceptions=True)
        while not ended.done():
            with suppress(Exception):  # the store may open at the next try
                async with store if isinstance(store, GroupStore) else nullcontext():
                    await self._renew_until(ended)
                    await store.release(self._lease)
                    return
            await self._pause(ended)

    async def _renew_until(self, ended: asyncio.Future[Any]) -> None:
        while not ended.done():
            try:
                await self._store.renew(self._lease, self._seconds)
            except LeaseLost:
                break
            except Exception:
                pass  # tried again, as in `HeldLease`
            await self._pause(ended)
        self._set_ready()

    async def _pause(self, ended: asyncio.Future[Any]) -> None:
        self._set_ready()
        await asyncio.wait([ended], timeout=self._seconds / 4)

    def _set_ready(self) -> None:
        if not self.ready.done():
            self.ready.set_result(None)
