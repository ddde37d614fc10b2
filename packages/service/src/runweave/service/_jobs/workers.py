"""The lease `worker:ID`, by which a worker's claims live, and a stream that describes it."""

import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from runweave.core import Conflict, Store
from runweave.core.extend import Chain, HeldLease, parsing
from runweave.core.store import Append

_KIND = "worker"


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """A worker that is alive."""

    id: str
    host: str
    pid: int
    programs: tuple[str, ...]
    started: datetime


def lease_of(worker: str) -> str:
    return f"{_KIND}:{worker}"


async def is_alive(store: Store, worker: str) -> bool:
    return await store.leased_until(lease_of(worker)) is not None


async def list_workers(store: Store) -> list[WorkerInfo]:
    """List the workers whose leases are live, newest first."""
    found = []
    for header in await store.headers(kind=_KIND):
        id, facts = header.stream.removeprefix(lease_of("")), header.summary
        if await is_alive(store, id):
            with parsing(f"The worker {id!r}"):
                started, programs = datetime.fromtimestamp(header.created, UTC), facts["programs"]
                found.append(WorkerInfo(id, facts["host"], facts["pid"], tuple(programs), started))
    return found


async def register(store: Store, worker: str, programs: Iterable[str], guarded: list[str]) -> None:
    """Describe a worker that holds its lease. The `guarded` programs have an `on_input`."""
    facts = {"host": socket.gethostname(), "pid": os.getpid(), "programs": sorted(programs)}
    append = Append(lease_of(worker), 0, kind=_KIND, summary=facts | {"guarded": guarded})
    Chain(append.stream).seal(append)
    await store.append([append])


async def is_guarded(store: Store, program: str) -> bool:
    """Say whether a worker has said that a program has an `on_input`."""
    return any(program in h.summary.get("guarded", ()) for h in await store.headers(kind=_KIND))


async def forget_dead(store: Store) -> None:
    """Remove what dead workers left. One that was only frozen finds its lease lost."""
    for header in await store.headers(kind=_KIND):
        if await store.leased_until(header.stream) is None:
            with suppress(Conflict):
                async with HeldLease(store, header.stream) as held:
                    await store.delete([header.stream], lease=held.lease)
