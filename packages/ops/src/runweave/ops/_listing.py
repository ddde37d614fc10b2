"""Finding runs in a store, and telling a live one from one whose process has died."""

from dataclasses import replace
from datetime import datetime
from typing import Literal

from runweave.core import JsonObject, Store, StoredExecution, get_execution, list_executions

RunStatus = Literal["running", "waiting", "interrupted", "completed", "failed", "cancelled"]
"""What a run is doing. `interrupted` means that its process died."""

_PAGE = 1000


async def get_run(store: Store, id: str) -> StoredExecution:
    """Describe a run. If it is stored as running but its lease has ended, it is `interrupted`."""
    return await _with_true_status(store, await get_execution(store, id))


async def _with_true_status(store: Store, run: StoredExecution) -> StoredExecution:
    if run.status != "running" or await store.leased_until(run.id) is not None:
        return run
    now = await get_execution(store, run.id)  # it may have ended, or been resumed, meanwhile
    return replace(run, status="interrupted") if now == run else now


async def list_runs(
    store: Store,
    *,
    limit: int = 50,
    status: str | None = None,
    updated_after: datetime | None = None,
    updated_before: datetime | None = None,
    before: int | None = None,
) -> list[StoredExecution]:
    """Give up to `limit` runs as `get_run` describes them, newest first.

    For the next page, pass the `position` of the last run as `before`.
    """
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
        checked = [await _with_true_status(store, run) for run in page]
        found += (run for run in checked if status in (None, run.status))
        if len(page) < size:
            break
        before = page[-1].position
    return found[:limit]


def run_to_json(run: StoredExecution) -> JsonObject:
    """Give a run as `runweave runs --json` prints it."""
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
