"""Stores and journals that fail at a chosen write."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from runweave.core import Event, Journal, JsonObject, MemoryJournal, StorageError, Store
from runweave.core.store import Append, Header, Lease

__all__ = ["Crash", "CrashingStore", "FailingJournal"]


class Crash(StorageError):
    """Simulates the death of the process, as far as the store can tell."""


class CrashingStore:
    """Wraps a store and dies just before or just after one of its appends.

    `at` is the append's number, from 1, or a test on its contents; without it the store only
    counts. Once dead it raises `Crash` for everything and its leases lapse, so the wrapped store
    is as a `kill -9` would leave it: resume on that one.
    """

    def __init__(
        self,
        store: Store,
        *,
        at: int | Callable[[Sequence[Append]], bool] | None = None,
        when: Literal["before", "after"] = "before",
    ) -> None:
        self.writes: list[Sequence[Append]] = []
        """Every append that was attempted."""
        self.crashed = False
        self._store = store
        self._at = at
        self._when = when
        self._leases: set[Lease] = set()

    async def append(self, appends: Sequence[Append], *, lease: Lease | None = None) -> None:
        store = self._alive()
        self.writes.append(appends)
        fatal = self._at(appends) if callable(self._at) else self._at == len(self.writes)
        self.crashed = fatal
        if not fatal or self._when == "after":
            await store.append(appends, lease=lease)
        if fatal:
            for held in list(self._leases):
                await store.release(held)
        self._alive()

    async def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[JsonObject]:
        return await self._alive().read(stream, start, limit)

    async def header(self, stream: str) -> Header | None:
        return await self._alive().header(stream)

    async def headers(self, **filters: Any) -> list[Header]:
        return await self._alive().headers(**filters)

    async def delete(
        self, streams: Sequence[str], *, upto: int | None = None, lease: Lease | None = None
    ) -> None:
        await self._alive().delete(streams, upto=upto, lease=lease)

    async def acquire(self, name: str, seconds: float) -> Lease:
        lease = await self._alive().acquire(name, seconds)
        self._leases.add(lease)
        if self.crashed:
            await self._store.release(lease)
        return lease

    async def renew(self, lease: Lease, seconds: float) -> None:
        await self._alive().renew(lease, seconds)

    async def release(self, lease: Lease) -> None:
        await self._alive().release(lease)
        self._leases.discard(lease)

    async def leased_until(self, name: str) -> float | None:
        return await self._alive().leased_until(name)

    def _alive(self) -> Store:
        if self.crashed:
            raise Crash(f"The process died {self._when} write {len(self.writes)}.")
        return self._store


class FailingJournal:
    """Wraps a journal and refuses one event: the `at`-th, from 1, or the first of the type `at`."""

    def __init__(self, journal: Journal | None = None, *, at: int | str) -> None:
        self._journal = journal or MemoryJournal()
        self._at: int | str | None = at
        self._count = 0

    def append(self, event: Event) -> None:
        self._count += 1
        if self._at in (self._count, event.type):
            self._at = None
            raise OSError(f"The journal refuses event {self._count}, {event.type}.")
        self._journal.append(event)
