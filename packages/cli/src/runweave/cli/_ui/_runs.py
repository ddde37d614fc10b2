"""The list of runs, and one run's waterfall and transcripts."""

from typing import get_args

from starlette.requests import Request
from starlette.responses import Response

from runweave.core import InvalidInput
from runweave.ops import RunRecord, RunStatus, list_runs

from .._terminal._words import spent
from ._page import number, paged, render, store_of, text
from ._timeline import Timeline

_RUNS, _SPANS, _MESSAGES = 50, 200, 100


async def runs(request: Request) -> Response:
    status, before = request.query_params.get("status"), number(request, "before")
    if status not in (None, *get_args(RunStatus)):
        raise InvalidInput(f"A run's status is one of {', '.join(get_args(RunStatus))}.")
    found = await list_runs(store_of(request), limit=_RUNS + 1, status=status, before=before)
    return render(
        request,
        "runs",
        runs=found[:_RUNS],
        older=found[_RUNS - 1].position if len(found) > _RUNS else None,
        before=before,
        status=status,
        statuses=get_args(RunStatus),
    )


async def run(request: Request) -> Response:
    record = await RunRecord.read(store_of(request), text(request, "id"))
    rows, key = list(record.root.walk()), request.query_params.get("span")
    effect = request.query_params.get("effect")
    chosen = (
        index
        for index, (_, span) in enumerate(rows)
        if span.key == key or (span.effect and span.effect.id == effect)
    )
    index = next(chosen, None)
    span = None if index is None else rows[index][1]
    above = span and span.path.rpartition("/")[0]
    return render(
        request,
        "run",
        run=record.run,
        inbox=record.inbox,
        spent=spent(record.run),
        rows=paged(request, rows, _SPANS, showing=index or 0),
        chosen=span,
        speaker=next((agent for agent in record.agents if agent.path == above), None),
        timeline=Timeline(record.root.intervals),
    )


async def transcript(request: Request) -> Response:
    record = await RunRecord.read(store_of(request), text(request, "id"))
    agents, path = record.agents, request.query_params.get("agent")
    index = next((index for index, span in enumerate(agents) if span.path == path), 0)
    messages = await record.transcript(agents[index]) if agents else ()
    return render(
        request,
        "transcript",
        run=record.run,
        agent=agents[index] if agents else None,
        agents=agents[max(index - 10, 0) : index + 11],
        total=len(agents),
        messages=paged(request, messages, _MESSAGES),
    )
