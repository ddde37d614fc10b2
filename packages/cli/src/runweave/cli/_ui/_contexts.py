"""A context's artifacts, its history, and the provenance of one artifact."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from runweave.context import Artifact, BranchStore, Context, Diff, SessionStore
from runweave.core import InvalidInput, NotFound, Store, StoredExecution
from runweave.core.store import Header
from runweave.ops import Chain, Comparison, get_run, load_contexts

from ._graph import draw
from ._page import number, paged, preview, render, store_of, text, url

_ROWS, _VERSIONS = 50, 20


class Loader:
    """Keeps the contexts of the last run looked at, since a large one takes seconds to load."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: tuple[list[Header], Mapping[str, Context]] = [], {}

    async def load(self, id: str) -> Mapping[str, Context]:
        headers = await self._store.headers(kind="context", root=id)
        if not headers or id.startswith("session-"):  # a session changes apart from any run
            return await load_contexts(self._store, id)
        if headers != self._last[0]:
            self._last = headers, await load_contexts(self._store, id)
        return self._last[1]


@dataclass(frozen=True, slots=True)
class Place:
    """The context that an address names, among those of its run or session."""

    id: str
    run: StoredExecution | None
    names: list[str]
    branches: list[str]
    name: str | None
    branch: str | None
    context: Context

    def url(self, page: str, **parameters: object) -> str:
        return url(page, id=self.id, name=self.name, branch=self.branch, **parameters)


async def _place(request: Request) -> Place:
    store, id, run = store_of(request), text(request, "id"), None
    contexts: Mapping[str, Context] = await request.app.state.contexts.load(id)
    with suppress(NotFound):
        run = await get_run(store, id)
    name, branch = request.query_params.get("name"), request.query_params.get("branch")
    if branch is not None:
        context = await BranchStore(store).load_branch(id, branch)
    elif name is not None:
        context = contexts.get(name)
    else:
        name, context = next(iter(contexts.items()), (None, Context()))
    if context is None:
        raise NotFound(f"{id!r} has no context or branch {branch or name!r}.")
    branches = await BranchStore(store).list_branches(id)
    return Place(id, run, list(contexts), branches, name, branch, context)


async def sessions(request: Request) -> Response:
    ids = await SessionStore(store_of(request)).list_sessions()
    return render(request, "sessions", sessions=paged(request, ids, _ROWS))


async def artifacts(request: Request) -> Response:
    place, asked = await _place(request), request.query_params
    type, only_stale, query = asked.get("type"), "stale" in asked, asked.get("q", "").strip()
    everything, stale = place.context.list_artifacts(), place.context.stale_artifacts()
    found = [
        artifact
        for artifact in (stale if only_stale else everything)
        if type in (None, artifact.type_name) and (not query or _mentions(artifact, query))
    ]
    return render(
        request,
        "artifacts",
        place=place,
        artifacts=paged(request, found, _ROWS),
        types=Counter(artifact.type_name for artifact in everything),
        stale={artifact.id for artifact in stale},
        type=type,
        only_stale=only_stale,
        query=query,
    )


def _mentions(artifact: Artifact[Any], query: str) -> bool:
    return query.casefold() in f"{artifact.id} {preview(artifact.raw)}".casefold()


async def history(request: Request) -> Response:
    place, version = await _place(request), number(request, "version")
    context, comparison = place.context, None
    if version is not None:
        comparison = Comparison.of_commit(context, version)
    showing = context.version - version if version else 0
    commits = paged(request, context.history()[::-1], _ROWS, showing=showing)
    return render(
        request, "history", place=place, commits=commits, version=version, comparison=comparison
    )


async def artifact(request: Request) -> Response:
    place, id = await _place(request), text(request, "artifact")
    if (found := place.context.get(id)) is None:
        raise NotFound(f"{place.id!r} has no artifact {id!r} now. Its history shows what went.")
    run_id = place.id if place.run else await SessionStore(store_of(request)).execution_of(place.id)
    chain = await Chain.of(store_of(request), run_id, place.context, id)
    return render(
        request,
        "artifact",
        place=place,
        artifact=found,
        chain=chain,
        graph=draw(chain, place.context),
        versions=list(_changes(found)),
    )


def _changes(artifact: Artifact[Any]) -> Iterator[tuple[int, Diff]]:
    with suppress(InvalidInput):  # the older versions are no longer kept
        for version in range(artifact.version, 0, -1)[:_VERSIONS]:
            yield version, artifact.diff(version - 1, version)
