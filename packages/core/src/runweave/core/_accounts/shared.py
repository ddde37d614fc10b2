"""One account as all the runs of an event loop see it. Their changes share reads and writes."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from typing import Any, Protocol
from weakref import WeakValueDictionary

import anyio

from .._limits.budget import Amounts, Usage
from .._records.balance import Balance, Hold, read_balance, settle_ended, update_balance
from .._storage.later import start_later
from .._storage.lease import HeldLease
from .._storage.protocol import Store
from .._values.errors import InProgress, StorageError, StoreError

_SHARED: "WeakValueDictionary[tuple[int, int, str], SharedAccount]" = WeakValueDictionary()
_RECLAIM_EVERY = 0.25


class Draft:
    """A balance that is being changed, with the totals of its holds kept up to date."""

    def __init__(self, balance: Balance) -> None:
        self.balance = balance
        self.held: Amounts = {}
        self.is_short = False
        """Whether a run waits or has waited in this draft, so that none should take a block."""
        for hold in balance.holds.values():
            self._count(hold, 1)

    def settle(self, id: str, usage: Usage, today: str) -> None:
        self._count(self.balance.holds[id], -1)
        self.balance.settle(id, usage, today)

    def put(self, id: str, hold: Hold) -> None:
        if (before := self.balance.holds.get(id)) is not None:
            self._count(before, -1)
        self.balance.holds[id] = hold
        self._count(hold, 1)

    def _count(self, hold: Hold, sign: int) -> None:
        self.is_short |= hold.waiting
        for resource, amount in hold.size._amounts.items():
            self.held[resource] = self.held.get(resource, 0) + sign * amount


class Member(Protocol):
    """A run that spends from the account."""

    def give_back(self, draft: Draft) -> None:
        """Count what it has spent, and shrink its hold to the work under way."""

    def take(self, draft: Draft) -> None:
        """Enlarge its hold, in a draft that may yet lose to another writer and be made again."""

    def confirm(self) -> None:
        """Take note that the last draft was stored."""

    def unsettled(self, resource: str) -> Any:
        """Give what it has spent or reserved that the balance does not count as spent."""


class SharedAccount:
    """The newest known balance, and one task that stores every member's pending change."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.balance = Balance(name)
        """It is replaced and never changed, so any thread may read it."""
        self.members: dict[str, Member] = {}
        """By the id of the root run."""
        self._loop = asyncio.get_running_loop()
        self._pending: dict[Member, asyncio.Future[None]] = {}
        self._writing: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._read_at = self._reclaimed_at = float("-inf")

    @staticmethod
    def of(store: Store, name: str) -> "SharedAccount":
        """Give the one for this store, account and event loop. It lasts while anyone holds it."""
        key = id(store), id(asyncio.get_running_loop()), name
        return _SHARED.get(key) or _SHARED.setdefault(key, SharedAccount(store, name))

    def learn(self, balance: Balance) -> None:
        """Take a stored balance as the newest, unless a newer one is known."""
        known = self.balance.chain
        if balance.chain and (known is None or balance.chain.length > known.length):
            self.balance = balance
            changed, self._changed = self._changed, asyncio.Event()
            changed.set()

    async def refresh(self, max_age: float) -> None:
        """Read the balance, unless a read began in the last `max_age` seconds."""
        if (now := time.monotonic()) - self._read_at >= max_age:
            self._read_at = now
            self.learn(await read_balance(self.store, self.name, self.balance))

    async def wait_for_change(self, seen: Balance, poll: float) -> None:
        """Wait until the balance is no longer `seen`, or for `poll` seconds."""
        if self.balance is seen:
            with anyio.move_on_after(poll):
                await self._changed.wait()
        await self.refresh(poll)

    async def update(self, member: Member) -> None:
        """Store a member's hold. Cancelling the caller does not stop the write."""
        if (done := self._pending.get(member)) is None:
            done = self._pending[member] = self._loop.create_future()
            done.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._writing = self._writing or start_later(self._write_pending())
        await asyncio.shield(done)

    async def _write_pending(self) -> None:
        batch: dict[Member, asyncio.Future[None]] = {}
        try:
            while self._pending:
                batch = {}
                try:
                    await self._write(batch)
                except Exception as error:
                    for done in (batch or self._take_pending()).values():
                        done.set_exception(self._failure(error))
                else:
                    for done in batch.values():
                        done.set_result(None)
        except BaseException:
            for done in (*batch.values(), *self._take_pending().values()):
                done.cancel()
            raise
        finally:
            self._writing = None

    def _take_pending(self) -> dict[Member, asyncio.Future[None]]:
        pending, self._pending = self._pending, {}
        return pending

    async def _write(self, batch: dict[Member, asyncio.Future[None]]) -> None:
        """Store the changes of all who have asked by the time the balance is read."""
        changing: list[Member] = []

        def change(balance: Balance) -> None:
            for member in [member for member in self._pending if member not in batch]:
                batch[member] = self._pending.pop(member)
            draft = Draft(balance)
            if not draft.is_short:
                redraw(draft, batch)
            if draft.is_short:  # so every run here gives back what it is not using
                redraw(draft, dict.fromkeys([*self.members.values(), *batch]))

        def redraw(draft: Draft, members: Iterable[Member]) -> None:
            changing[:] = members
            for member in changing:
                member.give_back(draft)
            for member in changing:
                member.take(draft)

        self.learn(await update_balance(self.store, self.name, change, self.balance))
        for member in changing:
            member.confirm()

    def _failure(self, error: Exception) -> Exception:
        if isinstance(error, StoreError):
            return copy(error)
        failure = StorageError(f"The store failed on the account {self.name!r}. Run it again.")
        failure.__cause__ = error
        return failure

    async def reclaim(self) -> None:
        """Settle the holds of runs that died, so that what they had not used is free again."""
        if (now := time.monotonic()) - self._reclaimed_at < _RECLAIM_EVERY:
            return
        self._reclaimed_at = now
        for id, hold in self.balance.holds.items():
            if hold.run not in self.members and await self.store.leased_until(id) is None:
                await self.refresh(0)  # most often it has just ended, and needs no fencing
                if id in self.balance.holds:
                    await self._reclaim(id)

    async def _reclaim(self, id: str) -> None:
        # An owner whose lease ran out may only be asleep: taking the lease fences it.
        with suppress(InProgress):
            async with HeldLease(self.store, id):
                await settle_ended(self.store, self.name, id)
        await self.refresh(0)
