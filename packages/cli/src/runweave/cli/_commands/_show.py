"""`runweave show` and `export`."""

import asyncio
import json as jsonlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from runweave.core import NotFound, Store, StoredExecution, Usage
from runweave.ops import RunRecord, Span, export_run, get_run
from runweave.ops.extend import what_comes_next
from runweave.service import get_job

from .._terminal._inbox_items import describe, headline, results_needed
from .._terminal._output import console, inline, one_line, say, say_json, say_table
from .._terminal._words import (
    HOW_TO_KEEP,
    NO_PRICE,
    Spent,
    amount,
    cost_of,
    duration,
    label_words,
    moment,
    spent,
    status_of,
)
from ._shared._command import DEFAULT_STORE, JsonFlag, StoreFlag, Switch, command, open_store

_COLOURS = {
    **dict.fromkeys(["completed", "approved", "answered"], "green"),
    **dict.fromkeys(["waiting", "in_doubt", "interrupted"], "yellow"),
    **dict.fromkeys(["failed", "refused", "expired"], "red"),
    "running": "cyan",
}
_POLL = 0.25
_NAME, _VALUE = 60, 300
_HEADERS = ["WHAT", "STATUS", "TIME", "TOKENS", "COST"]


@command("show", example="runweave show ticket-77 --follow")
async def show(
    id: str, /, *, follow: Switch = False, store: StoreFlag = DEFAULT_STORE, json: JsonFlag = False
) -> None:
    """Show a run's tree of agents, turns, tools and steps, with time, tokens, cost and errors.

    Args:
        id: The run's id, from `runweave runs`.
        follow: Print a line as each part starts and ends, until the run stops.
    """
    async with open_store(store) as opened:
        try:
            record = await (_follow(opened, id, json) if follow else RunRecord.read(opened, id))
        except NotFound:
            with suppress(NotFound):
                return await _say_unstarted(opened, id, json)
            raise
        results = {} if json else await results_needed(opened, record.inbox)
    if json:
        if not follow:
            say_json(record.to_json())
        return None
    run = record.run
    title = one_line(f"{run.id} ({run.name}): {status_of(run)}, {moment(run.updated)}")
    say("\n" * follow + title, style=f"bold {_COLOURS.get(run.status, '')}")
    if (failure := record.failure) is not None:
        say(f"Reason: {one_line(str(failure))}", style="red")
        if failure.is_withheld:
            say(HOW_TO_KEEP, style="dim")
    if run.account is not None:
        say(f"Account: {one_line(run.account)}")
    if run.labels:
        say(f"Labels: {one_line(label_words(run.labels))}")
    say(", ".join(_spending(run)))
    for line in _reservations(run):
        say(line, style="yellow")
    if not follow:
        say()
        (_say_tree if sys.stdout.isatty() else _say_plain_tree)(record.root)
    if lines := list(_input_result_and_decisions(record)):
        say("\n" + "\n".join(lines))
    for item in record.inbox:
        say(f"\n{headline(item)}", style="bold")
        say("\n".join(describe(item, store, results)))
    if record.standing:
        say(f"\n{one_line(record.standing)}")
    return None


async def _say_unstarted(store: Store, id: str, json: bool) -> None:
    """Describe a run that was given to workers, and that none has begun."""
    job = await get_job(store, id)
    reason = job.error and job.error.message
    if json:
        return say_json({"id": id, "name": job.program, "status": job.status, "error": reason})
    say(one_line(f"{id} ({job.program}): {job.status}, {moment(job.submitted)}"), style="bold")
    return say(f"Reason: {one_line(reason)}" if reason else await what_comes_next(store, id))


def _input_result_and_decisions(record: RunRecord) -> Iterator[str]:
    for name, value in (("Input", record.input), ("Result", record.result)):
        if value is not None:
            text = inline(value)
            yield f"{name}: {text[:_VALUE]}{'... (see all with --json)' * (len(text) > _VALUE)}"
    for each in record.decisions:
        reason = f": {each.reason[:_VALUE]}" if each.reason else ""
        who = f"by {each.by} at {moment(each.time)}"
        yield one_line(f"Decision: {each.item.subject} {each.outcome}, {who}{reason}")


def _spending(run: StoredExecution) -> Iterator[str]:
    for each in spent(run):
        limit = "" if each.limit is None else f" of {amount(each.resource, each.limit)}"
        if each.words == NO_PRICE:
            yield NO_PRICE
        elif each.used or limit or each.resource == "duration":
            yield one_line(f"{each.label} {each.words}{limit}")


def _reservations(run: StoredExecution) -> Iterator[str]:
    if lost := _amounts(run.forfeited):
        yield (
            f"Of that, forfeited: {lost}. It was reserved for calls that were cut off, as by a "
            "crash, and counts as spent because they may have been billed."
        )
    if run.status == "interrupted" and (held := _amounts(run.reserved)):
        yield f"Reserved for calls that were cut off: {held}. A resume forfeits it, as spent."


def _amounts(usage: Usage) -> str:
    parts = (Spent(r, Decimal(str(n)), None, "") for r, n in usage.to_json().items())
    return one_line(", ".join(f"{p.label} {amount(p.resource, p.used)}" for p in parts if p.used))


def _label(span: Span, depth: int = 0) -> str:
    name = span.name if len(span.name) <= _NAME else f"{span.name[:_NAME]}..."
    return "  " * depth + f"{span.kind} {name}"


def _figures(span: Span) -> list[str]:
    return [duration(span.seconds), f"{span.tokens:,}" if span.tokens else "", cost_of(span)]


def _say_plain_tree(root: Span) -> None:
    rows = []
    for depth, span in root.walk():
        figures = [f"{span.seconds:.3f}", span.tokens, f"{span.cost:f}"]
        rows.append([_label(span, depth), span.status, *figures, span.path, span.error_text])
    say_table([*_HEADERS, "AT", "ERROR"], rows)


def _say_tree(root: Span) -> None:
    """Lay the tree out. An error has a line of its own, so that it cannot squeeze the rest."""
    from rich.cells import cell_len, set_cell_size
    from rich.text import Text

    spans, screen = list(root.walk()), console()
    rows = [[one_line(_label(s, depth)), s.status, *_figures(s)] for depth, s in spans]
    widths = [max(map(cell_len, column)) for column in zip(_HEADERS, *rows, strict=True)]
    room = screen.width - sum(widths) - 2 * len(widths)
    for (depth, span), row in zip([(0, None), *spans], [_HEADERS, *rows], strict=True):
        line = Text(set_cell_size(row[0], widths[0] + 2), style="" if span else "bold")
        line.append(row[1].ljust(widths[1]), _COLOURS.get(row[1], ""))
        line.append("".join(f"  {c:>{w}}" for c, w in zip(row[2:], widths[2:], strict=True)))
        at = _end_of(one_line(span.path), room) if span else "AT"
        line.append(f"  {at}", "dim" if span else "")
        if span and span.error_text:
            line.append(f"\n{'  ' * depth}  {one_line(span.error_text)}", "red")
        screen.print(line, soft_wrap=True)


def _end_of(path: str, room: int) -> str:
    while len(path) > room and "/" in path:
        path = path.partition("/")[2]
    return path


async def _follow(store: Store, id: str, json: bool) -> RunRecord:
    printed: dict[str, str] = {}
    record = await RunRecord.read(store, id)
    while True:
        news = [span for _, span in record.root.walk() if printed.get(span.key) != span.status]
        for span in sorted(news, key=lambda span: _order(span, record.root)):
            printed[span.key] = span.status
            if json:
                print(jsonlib.dumps(span.summary()))
            else:
                say(_line(span), style=_COLOURS.get(span.status))
        sys.stdout.flush()
        if record.run.status != "running":
            return record
        while await get_run(store, id) == record.run:
            await asyncio.sleep(_POLL)
        record = await RunRecord.read(store, id, record)


def _order(span: Span, root: Span) -> tuple[bool, float]:
    """Sort spans by when they last changed, with the end of the whole run last."""
    ended = span.status != "running"
    return ended and span is root, span.intervals[-1][ended]


def _line(span: Span) -> str:
    time, tokens, cost = _figures(span)
    ended = span.status != "running"
    facts = [time, tokens and f"{tokens} tokens", cost, span.error_text] if ended else []
    where = f" at {span.path}" if span.path else ""
    return one_line(f"{span.status:<11} " + ", ".join([_label(span) + where, *filter(None, facts)]))


@command("export", example="runweave export ticket-77 > ticket-77.json")
async def export(id: str, /, *, store: StoreFlag = DEFAULT_STORE, json: JsonFlag = True) -> None:
    """Print all that is stored of a run as one JSON object, prompts and arguments included.

    Args:
        id: The run's id, from `runweave runs`.
        json: Changes nothing: an export is always JSON.
    """
    async with open_store(store) as opened:
        say_json(await export_run(opened, id))
