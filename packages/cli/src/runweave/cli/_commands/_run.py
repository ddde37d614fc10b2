"""`runweave run`: the command's own flags and the program's, and how the run is reported."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from runweave.core import (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    DeadlineExceeded,
    InboxItem,
    InvalidInput,
    JsonObject,
    KeepErrors,
    Outcome,
    Store,
    Usage,
    get_account,
)
from runweave.core.extend import error_kind
from runweave.ops import Program, start_over
from runweave.ops.extend import choose_id

from .._terminal._errors import FAILED, INTERRUPTED, OK, WAITING, complain, explain
from .._terminal._inbox_items import describe, headline, results_needed
from .._terminal._output import command_line, note, outline, plain, say, say_json, stdout_to_stderr
from .._terminal._progress import Person, Progress, spending
from ._shared._command import open_store
from ._shared._instrumented import Execute, instrumented
from ._shared._run_flags import Options, parse, split_file, stored_budget, with_run_flags

_EXAMPLE = "runweave run examples/expense_audit.py --limit 250 --yes"
_SHOWN = 5
_LIMITS = {"cost": "--max-cost", "tokens": "--max-tokens"}


@dataclass
class _Report:
    """What is known of the invocation so far, and at its end all that `--json` prints."""

    status: str = "failed"
    id: str | None = None
    result: Any = None
    more: JsonObject = field(default_factory=dict)


# The flags depend on the program, so they are parsed only once it is loaded.
run = App(name="run", help_flags=(), version_flags=(), end_of_options_delimiter="")


@run.default
def _run(*words: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> int:
    return run_program(words)


def run_program(
    argv: Sequence[str], program: Program | None = None, prepare: Callable[[], None] | None = None
) -> int:
    """Run a program, or resume it. `prepare` is called once the flags have proved valid."""
    file, flags = split_file(argv)
    as_json = "--json" in flags and not {"--help", "-h"} & set(flags)
    report = _Report()
    with stdout_to_stderr() if as_json else nullcontext():
        try:
            code = _invoke(file, flags, report, program, prepare)
        except KeyboardInterrupt:
            note("Interrupted. The same command, without --fresh, resumes.")
            report.status, code = "cancelled", INTERRUPTED
        except Exception as error:
            code = _failed(error, Path(file).resolve() if file else None, report)
    if as_json:
        say_json({"status": report.status, "id": report.id, "result": report.result} | report.more)
    return code


def _usage(file: Path, /, *, options: Options | None = None) -> None:
    """Run a program, or resume it: the same command goes on from where the last one stopped.

    `runweave run FILE --help` shows the program's own flags.

    Args:
        file: A Python file with `async def main(run: Run, ...)`. Its other parameters are flags.
    """


def _invoke(
    file: str | None,
    flags: list[str],
    report: _Report,
    program: Program | None,
    prepare: Callable[[], None] | None,
) -> int:
    if file is None:
        parse(_usage, flags, "runweave run", _EXAMPLE)
        return OK
    program = program or Program.load(file)
    example = f"runweave run {file} --yes --max-cost 0.50"
    if (bound := parse(with_run_flags(program), flags, f"runweave run {file}", example)) is None:
        return OK
    options = bound.arguments.pop("runweave_options", None) or Options()
    values = program.check(bound.arguments)
    report.id = options.id or program.default_id(values)
    if prepare:
        prepare()
    with instrumented(program, otel=options.otel) as execute:
        outcome, results = asyncio.run(_outcome(program, execute, values, options, report))
    report.status, report.more = outcome.status, {"usage": outcome.usage.to_json()}
    if outcome.status == "waiting" or outcome.inbox:
        report.more["inbox"] = [item.to_json() for item in outcome.inbox]
    if outcome.status == "waiting":
        if outcome.waits:
            report.more["waits"] = [wait.to_json() for wait in outcome.waits]
        if outcome.wakes_at:
            report.more["wakes_at"] = outcome.wakes_at.isoformat()
        _say_what_waits(outcome, file, flags, options, results)
        return WAITING
    report.result = result = outcome.output
    if result is not None and not options.json:
        say(result if isinstance(result, str) else "\n".join(outline(result)))
    ended = f"{outcome.status.capitalize()} {report.id}"
    note(", ".join([ended, *spending(outcome.usage)]) + ".", style="green")
    if outcome.inbox:
        note("It went on without these, which still wait for a person.", style="yellow")
        _list(outcome.inbox, options.store, results)
    return OK


async def _outcome(
    program: Program, execute: Execute, values: dict[str, Any], options: Options, report: _Report
) -> tuple[Outcome[Any], dict[str, str]]:
    """Run the program, and give its outcome with the results that its doubts need."""
    async with open_store(options.store, create=True) as store:
        outcome = await _execute(store, program, execute, values, options, report)
        return outcome, await results_needed(store, outcome.inbox[:_SHOWN])


async def _execute(
    store: Store,
    program: Program,
    execute: Execute,
    values: dict[str, Any],
    options: Options,
    report: _Report,
) -> Outcome[Any]:
    if options.account is not None:  # before --fresh forgets anything
        await get_account(store, options.account)
    report.id = id = options.id or await choose_id(store, program, values)
    if options.fresh:
        if doubts := await start_over(store, id):
            note("--fresh is refused: it would forget an effect that may have happened.")
            return _Refused(id=id, status="waiting", usage=Usage(), inbox=doubts)
        report.id = id = options.id or program.default_id(values)
    progress = Progress(program.path.stem)
    if options.is_for_worker:
        from ._submit import submit

        by = Person(progress, yes=options.yes).approver.by
        return await submit(program, values, options, id, store, by)
    stored = await stored_budget(store, id)
    approver = Person(progress, yes=options.yes).approver
    with progress.shown():
        return await execute(
            values,
            id=id,
            store=store,
            budget=options.budget(stored),
            account=options.account,
            labels=options.labels,
            timeout=options.timeout,
            journal=progress,
            policies=[approver, *[KeepErrors()] * options.keep_errors],
        )


class _Refused(Outcome[None]):
    """`--fresh` was not carried out, so the command to type next still has it."""


def _say_what_waits(
    outcome: Outcome[Any], file: str, flags: list[str], options: Options, results: dict[str, str]
) -> None:
    is_refused = isinstance(outcome, _Refused)
    if outcome.inbox or not outcome.waits:
        note("Waiting for a person.", style="yellow")
        _list(outcome.inbox, options.store, results)
    for wait in outcome.waits[:_SHOWN]:
        note(f"Waiting for the {plain(str(wait))}.", style="yellow")
        if wait.kind == "signal":
            send = command_line("signal", wait.execution_id, wait.name, "JSON", store=options.store)
            note(f"To send it:\n  {send}")
    if len(outcome.waits) > _SHOWN:
        note(f"And for {len(outcome.waits) - _SHOWN:,} more, which --json lists.")
    again = [word for word in flags if word != "--fresh" or is_refused]
    note(f"\nThen go on with:\n  {command_line('run', file, *again)}")
    if options.temporal and not is_refused:
        note("A worker goes on by itself once it can; that command gives the result.")
    elif outcome.waits:
        note("With --detach, a `runweave worker` goes on by itself.")


def _list(items: Sequence[InboxItem], store: str, results: dict[str, str]) -> None:
    for item in items[:_SHOWN]:
        note(f"\n{headline(item)}", style="bold")
        note("\n".join(describe(item, store, results)))
    if len(items) > _SHOWN:
        note(f"\nTo see {len(items) - _SHOWN:,} more:\n  {command_line('inbox', store=store)}")


def _failed(error: Exception, program: Path | None, report: _Report) -> int:
    code = complain(error, program)
    if isinstance(error, BudgetExceeded) and error.resource in _LIMITS and not error.account:
        note(f"To go on from here, run it again with a higher {_LIMITS[error.resource]}.")
    elif isinstance(error, DeadlineExceeded):
        note("To go on from here, run it again, perhaps with a longer --timeout.")
    elif isinstance(error, CapabilityDenied):
        note("A program declares its grant with `@needs(tool, agent, ...)` above `main`.")
    kind = error_kind(error) if code == FAILED else InvalidInput.kind
    report.status = "cancelled" if isinstance(error, Cancelled) else "failed"
    report.more = {"error": {"kind": kind, "message": plain(explain(error, program))}}
    return code
