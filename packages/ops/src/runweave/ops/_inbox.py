"""The inbox, filtered by the runs that its items belong to, and in pages."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from runweave.core import InboxItem, NotFound, Store, list_executions
from runweave.effect import Inbox

from ._runs import get_run

_PAGE = 100


@dataclass(frozen=True, slots=True)
class InboxPage:
    """Inbox items, oldest first."""

    items: list[InboxItem]
    before: int | None
    """What to pass as `before` for the items of older runs, or None if there are no more."""


async def list_inbox(
    store: Store,
    *,
    labels: Mapping[str, str] | None = None,
    account: str | None = None,
    name: str | None = None,
    status: str | None = None,
    created_after: datetime | None = None,
    created_before: datetime | None = None,
    limit: int | None = None,
    before: int | None = None,
) -> InboxPage:
    """List what waits for a person, in the runs that pass the filters of `list_runs`.

    The times are the items' own. With `limit` it reads the newest runs until it has that many
    items, and gives all of each run's.
    """
    found: dict[str, InboxItem] = {}
    cursor = None
    async for id, position in _candidates(store, labels, account, before):
        if not await _matches(store, id, name, status):
            continue
        items = [
            item
            for item in await Inbox(store).items(id)
            if (created_after is None or item.created.timestamp() > created_after.timestamp())
            and (created_before is None or item.created.timestamp() < created_before.timestamp())
        ]
        if items and limit is not None and len(found) >= limit:
            cursor = position + 1
            break
        found |= {item.id: item for item in items}
    return InboxPage(sorted(found.values(), key=lambda item: item.created), cursor)


async def _candidates(
    store: Store, labels: Mapping[str, str] | None, account: str | None, before: int | None
) -> AsyncIterator[tuple[str, int]]:
    while True:
        if labels or account is not None:
            runs = await list_executions(
                store, labels=labels, account=account, before=before, limit=_PAGE
            )
            page = [(run.id, run.position) for run in runs]
        else:
            page = await Inbox(store).executions(before=before, limit=_PAGE)
        for candidate in page:
            yield candidate
        if len(page) < _PAGE:
            return
        before = page[-1][1]


async def _matches(store: Store, id: str, name: str | None, status: str | None) -> bool:
    if name is None and status is None:
        return True
    with suppress(NotFound):
        run = await get_run(store, id)
        return name in (None, run.name) and status in (None, run.status)
    return False
