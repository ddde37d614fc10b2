"""Finds and deletes the execution that holds a session's effects.

It is `session-ID`, unless a run of the user's has that id: the session then takes a spare one. A
user's run that is given the id later adds to the session's execution, and so keeps it from being
deleted. The journal tells whose each invocation was.
"""

from contextlib import suppress
from datetime import UTC, datetime

from runweave.core import (
    Conflict,
    InProgress,
    InvalidInput,
    NotFound,
    Store,
    delete_execution,
    digest,
    get_execution,
    read_journal,
)
from runweave.core.extend import Chain, is_index, segment
from runweave.core.store import Append, Lease

from .._log.streams import require_id, session_stream

_PREFIX = "session-"
_ROOT_NAME = "context"  # of the root run of every cycle
_LEFT = "session-left"  # the kind of an empty stream that keeps later sessions out of an execution


def usual_execution(session_id: str) -> str:
    return f"{_PREFIX}{session_id}"


def _spare_execution(session_id: str) -> str:
    return f"{_PREFIX}{session_id}~{digest(session_id)[:8]}"


async def execution_of(store: Store, session_id: str) -> str:
    """Return the id of the execution that a session runs in."""
    usual, spare = usual_execution(session_id), _spare_execution(session_id)
    kinds = {header.kind for header in await store.headers(root=usual)}
    if _LEFT in kinds or await store.headers(root=spare, limit=1):
        return spare
    if "run" not in kinds:
        return spare if kinds else usual
    is_saved = await store.header(session_stream(session_id)) is not None
    if is_saved and (await get_execution(store, usual)).name == _ROOT_NAME:
        return usual  # the common case, which need not read a long journal
    return usual if any(await _invocations(store, usual, session_id)) else spare


async def session_of(store: Store, execution_id: str) -> str | None:
    """Return the id of the session that runs in an execution, if there is one."""
    name = execution_id.removeprefix(_PREFIX)
    for id in (name.rpartition("~")[0], name):
        if execution_id in (usual_execution(id), _spare_execution(id)):
            with suppress(InvalidInput):  # no session can have this id
                return id if await execution_of(store, require_id(id)) == execution_id else None
    return None


async def delete_with_execution(store: Store, session_id: str, lease: Lease) -> None:
    """Delete a session, and its execution unless that holds a user's run too.

    Raises `InProgress`, having deleted nothing, while the execution is live.
    """
    id = await execution_of(store, session_id)
    if await store.leased_until(id):
        raise InProgress("Its execution is live.")
    headers = await store.headers(root=id)
    journal = next((header for header in headers if header.kind == "run"), None)
    cycles = await _invocations(store, id, session_id) if journal else []
    listings = await store.headers(root=(stream := session_stream(session_id)))
    await store.delete([stream, *(h.stream for h in listings if is_index(h))], lease=lease)
    if journal is None:
        return
    if all(cycles) and not any(header.kind == "job" for header in headers):
        with suppress(NotFound):
            await delete_execution(store, id, updated=datetime.fromtimestamp(journal.updated, UTC))
    else:
        left = Append(f"{_LEFT}:{id}", 0, kind=_LEFT, root=id)
        Chain(left.stream).seal(left)
        with suppress(Conflict):
            await store.append([left])


async def _invocations(store: Store, execution_id: str, session_id: str) -> list[bool]:
    """For each invocation of the execution, say whether it ran only this session."""
    roots: dict[str, str] = {}
    ours, foreign = set[str](), set[str]()
    for event in await read_journal(store, execution_id):
        run, parent = event.run_id, event.parent_run_id
        if event.type != "run.started":
            if parent is None and event.type.startswith("effect."):
                foreign.add(run)
        elif parent is None:
            roots[run] = event.data["name"]
        elif event.data["name"] in (session_id, segment(session_id)):
            ours.add(parent)
        else:
            foreign.add(parent)
    cycles = ours - foreign
    return [name == _ROOT_NAME and run in cycles for run, name in roots.items()]
