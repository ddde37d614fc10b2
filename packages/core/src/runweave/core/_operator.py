"""What can be done to a stored execution from outside it, without importing its program."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from ._budget import Budget, Usage
from ._chain import FORMAT, Chain, require_format, seal
from ._errors import Conflict, parsing
from ._journal import no_such_execution
from ._json import JsonObject
from ._lease import HeldLease
from ._store import Append, Header, Store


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


def _describe(header: Header) -> StoredExecution:
    id, summary = header.stream.removeprefix("run:"), header.summary
    Chain.of(header)  # checks it
    require_format(summary, f"The execution {id!r}")
    with parsing(f"The execution {id!r}"):
        return StoredExecution(
            id=id,
            name=summary["name"],
            status=header.status or "running",
            usage=Usage.from_json(summary["usage"]),
            budget=Budget.from_json(summary["limits"]),
            started=datetime.fromtimestamp(header.created, UTC),
            updated=datetime.fromtimestamp(header.updated, UTC),
            position=header.position,
        )


async def get_execution(store: Store, id: str) -> StoredExecution:
    """Describe one execution, or raise `NotFound`."""
    if (header := await store.header(f"run:{id}")) is None:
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


async def send_control(store: Store, id: str, entry: JsonObject, *, expected: int) -> None:
    """Append to an execution's control stream, which needs no lease, and mark it `unread`."""
    entry = {"v": FORMAT, "time": time.time(), **entry}
    append = Append(f"control:{id}", expected, [entry], kind="control", root=id, status="unread")
    await store.append([await seal(store, append)])


async def request_cancel(store: Store, id: str) -> None:
    """Cancel an execution in any process: a live one at once, another when it is next run."""
    if not await store.headers(root=id, limit=1):  # one that is only queued has no `run:` stream
        raise no_such_execution(id)
    while True:
        header = await store.header(f"control:{id}")
        try:
            await send_control(store, id, {"t": "cancel"}, expected=header.length if header else 0)
        except Conflict:
            continue
        return
