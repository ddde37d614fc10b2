"""Finding runs in a store, and telling a live one from one whose process has died."""

from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from runweave.core import JsonObject, Store, StoredExecution, get_execution, list_executions

Status = Literal["running", "waiting", "interrupted", "completed", "failed", "cancelled"]

_PAGE = 1000


async def get_run(store: Store, id: str) -> StoredExecution:
    """Describe a run. One that is stored as running, but that nobody holds, is `interrupted`."""
    return await _checked(store, await get_execution(store, id))


async def _checked(store: Store, run: StoredExecution) -> StoredExecution:
    if run.status != "running" or await store.leased_until(run.id) is not None:
        return run
    now = await get_execution(store, run.id)  # it may have ended, or been resumed, meanwhile
    return replace(run, status="interrupted") if now == run else now


async def find_runs(
    store: Store,
    *,
    limit: int,
    status: str | None = None,
    updated_after: datetime | None = None,
    updated_before: datetime | None = None,
    before: int | None = None,
) -> list[StoredExecution]:
    """Give up to `limit` runs as `get_run` describes them, newest first."""
    found: list[StoredExecution] = []
    size = min(limit, _PAGE)
    while len(found) < limit:
        page = await list_executions(
            store,
            status="running" if status == "interrupted" else status,
            updated_after=updated_after,
            updated_before=updated_before,
            before=before,
            limit=size,
        )
        checked = [await _checked(store, run) for run in page]
        found += (run for run in checked if status in (None, run.status))
        if len(page) < size:
            break
        before = page[-1].position
    return found[:limit]


def run_json(run: StoredExecution) -> JsonObject:
    held = {"reserved": run.reserved.to_json(), "forfeited": run.forfeited.to_json()}
    return {
        "id": run.id,
        "name": run.name,
        "status": run.status,
        "started": run.started.isoformat(),
        "updated": run.updated.isoformat(),
        "usage": run.usage.to_json(),
        "budget": run.budget.to_json(),
    } | {name: amounts for name, amounts in held.items() if amounts}


class Spent(NamedTuple):
    """How much of one resource a run has used, and its limit if it has one."""

    resource: str
    used: Decimal
    limit: Decimal | None

    @property
    def label(self) -> str:
        name = self.resource.removeprefix("runweave.").replace("_", " ")
        return "time" if name == "duration" else name


def spent(run: StoredExecution) -> list[Spent]:
    """Give time, tokens and cost, then whatever else the run has used or has a limit on."""
    used, limits = run.usage.to_json(), run.budget.to_json()
    others = [resource for resource in used | limits if used.get(resource) or resource in limits]
    return [
        Spent(r, Decimal(str(used.get(r, 0))), Decimal(str(limits[r])) if r in limits else None)
        for r in dict.fromkeys(["duration", "tokens", "cost", *others])
    ]
