"""Lists, describes and deletes stored executions, without importing their programs."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from .._limits.budget import Budget, Usage
from .._storage.lease import HeldLease
from .._storage.protocol import Header, Store
from .._values.errors import Conflict, parsing
from .._values.inbox import Wait
from .journal import no_such_execution, run_stream
from .summary import Summary, execution_of


@dataclass(frozen=True, slots=True)
class StoredExecution:
    """An execution as its last commit left it."""

    id: str
    name: str
    status: str
    """running, waiting, completed, failed or cancelled. One that was killed stays running."""
    usage: Usage
    budget: Budget
    started: datetime
    updated: datetime
    position: int
    """The cursor to pass to `list_executions` as `before`, for the next page."""
    reserved: Usage = field(default_factory=Usage)
    """What is set aside for calls in flight. If the run was killed, its resume forfeits this."""
    forfeited: Usage = field(default_factory=Usage)
    """The part of `usage` that was reserved for calls that were cut off, and counts as spent."""
    waits: tuple[Wait, ...] = ()
    """As `Outcome.waits`, while its status is `waiting`."""
    wakes_at: datetime | None = None
    """As `Outcome.wakes_at`, while its status is `waiting`."""


def _describe(header: Header) -> StoredExecution:
    id, summary = execution_of(header), Summary.of(header)
    with parsing(f"The execution {id!r}"):
        return StoredExecution(
            id=id,
            name=summary.name,
            status=header.status or "running",
            usage=summary.usage,
            budget=summary.limits,
            started=datetime.fromtimestamp(header.created, UTC),
            updated=datetime.fromtimestamp(header.updated, UTC),
            position=header.position,
            reserved=summary.reserved,
            forfeited=summary.forfeited,
            waits=summary.waits,
            wakes_at=summary.wakes_at,
        )


async def get_execution(store: Store, id: str) -> StoredExecution:
    """Describe one execution, or raise `NotFound`."""
    if (header := await store.header(run_stream(id))) is None:
        raise no_such_execution(id)
    return _describe(header)


async def list_executions(
    store: Store,
    *,
    status: str | None = None,
    updated_after: datetime | None = None,
    updated_before: datetime | None = None,
    before: int | None = None,
    limit: int | None = None,
) -> list[StoredExecution]:
    """List executions, newest first."""
    headers = await store.headers(
        kind="run",
        status=status,
        updated_after=updated_after.timestamp() if updated_after else None,
        updated_before=updated_before.timestamp() if updated_before else None,
        before=before,
        limit=limit,
    )
    return [_describe(header) for header in headers]


async def delete_execution(store: Store, id: str, *, updated: datetime | None = None) -> None:
    """Delete all of an execution's records, those in doubt too. Store-wide keys stay.

    Raises `InProgress` while it is live, and `NotFound` if there is nothing to delete. Given the
    `updated` that a listing showed, it raises `Conflict` if the execution has run since.
    """
    async with HeldLease(store, id) as held:
        if updated is not None and (await get_execution(store, id)).updated != updated:
            raise Conflict(f"{id!r} has run since it was listed, and was kept. Look at it again.")
        if not (headers := await store.headers(root=id)):
            raise no_such_execution(id)
        await store.delete([header.stream for header in headers], lease=held.lease)
