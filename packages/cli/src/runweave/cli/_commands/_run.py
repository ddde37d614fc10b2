"""`runweave run`: the command's own flags and the program's, and how the run is reported."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from runweave.core import (
    Budget,
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    DeadlineExceeded,
    InboxItem,
    InvalidInput,
    JsonObject,
    NotFound,
    Outcome,
    RunweaveError,
    Store,
    Usage,
    delete_execution,
)
from runweave.core.extend import HARMLESS, error_kind
from runweave.effect import EffectInDoubt, Inbox

from .._program import Program, Values, flag
from .._stores import DEFAULT_STORE, open_store
from .._terminal._asking import describe, headline
from .._terminal._errors import (
    FAILED,
    INTERRUPTED,
    OK,
    WAITING,
    UsageError,
    complain,
    explain,
    require_extra,
)
from .._terminal._output import command_line, note, outline, plain, say, say_json, stdout_to_stderr
from .._terminal._progress import Person, Progress, spending
from ._shared._command import JsonFlag, StoreFlag, Switch, parse
from ._shared._limits import Unlimited, stored_budget, with_flags
from ._shared._otel import traced

_EXAMPLE = "runweave run examples/expense_audit.py --limit 250 --yes"
_SHOWN = 5
_LIMITS = {"cost": "--max-cost", "tokens": "--max-tokens"}


@Parameter(name="*", group=Group("Options of runweave run", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Options:
    store: StoreFlag = DEFAULT_STORE
    id: str | None = None
    """The run to start or resume. By default it is derived from the file and its flags."""
    fresh: Switch = False
    """Forget this run and start over. Refused while an effect is in doubt."""
    yes: Switch = False
    """Approve all that asks for approval."""
    max_cost: Decimal | Unlimited | None = None
    """The most US dollars that the run may spend, over all its resumes, or `unlimited`. A resume
    keeps the last limit given."""
    max_tokens: int | Unlimited | None = None
    """The most tokens that the run may use, over all its resumes, or `unlimited`. A resume keeps
    the last limit given."""
    timeout: float | None = None
    """The most seconds that this invocation may take."""
    otel: Switch = False
    """Export traces and metrics by OTLP, as the OTEL_* variables say."""
    temporal: str | None = None
    """Have a `runweave worker` run it, through the Temporal server at this HOST:PORT."""
    task_queue: str | None = None
    """With --temporal, the workers' task queue. By default the file's name without `.py`."""
    detach: Switch = False
    """With --temporal, return as soon as the run is submitted."""
    json: JsonFlag = False

    def __post_init__(self) -> None:
        if self.temporal is None and (self.detach or self.task_queue is not None):
            raise UsageError("--detach and --task-queue need --temporal.")
        if self.temporal is not None and self.otel:
            raise UsageError("With --temporal, give --otel to `runweave worker`.")
        for name in ("max_cost", "max_tokens", "timeout"):
            limit = getattr(self, name)
            if limit not in (None, "unlimited") and not 0 <= float(limit) < float("inf"):
                raise UsageError(f"{flag(name)} takes a number, zero or more.")
        if (id := self.id) is not None and not (id.strip() and id.isprintable() and len(id) <= 256):
            raise UsageError("--id takes printable text of 1 to 256 characters.")

    def budget(self, stored: Budget) -> Budget | None:
        return with_flags(stored, cost=self.max_cost, tokens=self.max_tokens)


@dataclass
class _Report:
    """What is known of the invocation so far, and at its end all that `--json` prints."""

    status: str = "failed"
    id: str | None = None
    result: Any = None
    more: JsonObject = field(default_factory=dict)


def main(
    argv: Sequence[str],
    *,
    program: Program | None = None,
    prepare: Callable[[], None] | None = None,
) -> int:
    """Run a program, or resume it. `prepare` is called once the flags have proved valid."""
    file, flags = _split(argv)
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


def _split(argv: Sequence[str]) -> tuple[str | None, list[str]]:
    """Take out the file, which only the command's own flags may precede."""
    valued = {flag(option.name) for option in fields(Options) if option.default is not False}
    for at, word in enumerate(argv):
        if not word.startswith("-") and (at == 0 or argv[at - 1] not in valued):
            return word, [*argv[:at], *argv[at + 1 :]]
    return None, list(argv)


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
        parse(_usage, flags, name="run", example=_EXAMPLE)
        return OK
    program = program or Program.load(file)
    example = f"runweave run {file} --yes --max-cost 0.50"
    if (bound := parse(_signature(program), flags, name=f"run {file}", example=example)) is None:
        return OK
    options = bound.arguments.pop("runweave_options", None) or Options()
    values = program.check(bound.arguments)
    report.id = options.id or program.default_id(values)
    if prepare:
        prepare()
    with traced(program, options.otel) as program:
        outcome = asyncio.run(_execute(program, values, options, report.id))
    report.status, report.more = outcome.status, {"usage": outcome.usage.to_json()}
    if outcome.status == "waiting":
        report.more["inbox"] = [item.to_json() for item in outcome.inbox]
        again = [word for word in flags if word != "--fresh" or isinstance(outcome, _Refused)]
        _waiting(outcome.inbox, options.store, command_line("run", file, *again))
        if options.temporal and not isinstance(outcome, _Refused):
            note("A worker goes on by itself once there is a reply; that command gives the result.")
        return WAITING
    report.result = result = outcome.output
    if result is not None and not options.json:
        say(result if isinstance(result, str) else "\n".join(outline(result)))
    ended = f"{outcome.status.capitalize()} {report.id}"
    note(", ".join([ended, *spending(outcome.usage)]) + ".", style="green")
    if outcome.inbox:
        report.more["inbox"] = [item.to_json() for item in outcome.inbox]
        note("It went on without these, which still wait for a person.", style="yellow")
        _list(outcome.inbox, options.store)
    return OK


def _signature(program: Program) -> Any:
    """Give a stand-in for `main` that has the program's flags and the command's."""
    own = {flag(option.name) for option in fields(Options)} | {"--help"}
    theirs = Parameter(group=Group(f"Options of {program.path.name}", sort_key=1))
    parameters = []
    for name, parameter in program.parameters.items():
        if flag(name) in own:
            raise UsageError(
                f"`main` in {program.path.name} has a parameter `{name}`, but {flag(name)} belongs "
                "to `runweave run`. Rename the parameter."
            )
        kind = parameter.annotation
        if kind is parameter.empty:
            kind = str if parameter.default in (None, parameter.empty) else type(parameter.default)
        annotation = Annotated[kind, theirs]  # type: ignore[valid-type]
        parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotation))
    options = inspect.signature(_usage).parameters["options"].replace(name="runweave_options")

    def stand_in() -> None: ...

    stand_in.__doc__ = program.main.__doc__ or program.module.__doc__
    stand_in.__annotations__ = {p.name: p.annotation for p in (*parameters, options)}
    stand_in.__signature__ = inspect.Signature([*parameters, options])  # type: ignore[attr-defined]
    return stand_in


async def _execute(program: Program, values: Values, options: Options, id: str) -> Outcome[Any]:
    async with open_store(options.store, create=True) as store:
        if options.fresh and (doubts := await _start_over(store, id)):
            note("--fresh is refused: it would forget an effect that may have happened.")
            return _Refused(id=id, status="waiting", usage=Usage(), inbox=doubts)
        progress = Progress(program.path.stem)
        if options.temporal is not None:
            require_extra("temporal", "runweave.temporal", "temporalio")
            from ._worker import submit

            by = Person(progress, yes=options.yes).approver.by
            return await submit(program, values, options, id, store, by)
        stored = await stored_budget(store, id)
        with progress.shown():
            return await _telling_causes(program).execute(
                values,
                id=id,
                store=store,
                budget=options.budget(stored),
                timeout=options.timeout,
                journal=progress,
                policies=[Person(progress, yes=options.yes).approver],
            )


def _telling_causes(program: Program) -> Program:
    """Have the program say what exception left an effect in doubt, since no record keeps it."""

    @wraps(program.main)
    async def main(*arguments: Any, **values: Any) -> Any:
        try:
            return await program.main(*arguments, **values)
        except EffectInDoubt as doubt:
            cause = doubt.__cause__
            while isinstance(cause, RunweaveError):
                cause = cause.__cause__
            if isinstance(cause, Exception):
                complain(cause, program.path)
            raise

    return replace(program, main=main)


class _Refused(Outcome[None]):
    """`--fresh` was not carried out, so the command to type next still has it."""


async def _start_over(store: Store, id: str) -> tuple[InboxItem, ...]:
    """Delete the execution, or else give the effects in doubt that forbid it.

    An interrupted read or model call changed nothing outside, and forbids nothing.
    """
    doubts = tuple(
        item
        for item in await Inbox(store).items(id)
        if item.kind == "in_doubt"
        and item.details["kind"] != "model"
        and item.details["effect"] not in HARMLESS
    )
    if not doubts:
        with suppress(NotFound):
            await delete_execution(store, id)
    return doubts


def _waiting(items: Sequence[InboxItem], store: str, again: str) -> None:
    note("Waiting for a person.", style="yellow")
    _list(items, store)
    note(f"\nThen go on with:\n  {again}")


def _list(items: Sequence[InboxItem], store: str) -> None:
    for item in items[:_SHOWN]:
        note(f"\n{headline(item)}", style="bold")
        note("\n".join(describe(item, store)))
    if len(items) > _SHOWN:
        note(f"\nTo see {len(items) - _SHOWN:,} more:\n  {command_line('inbox', store=store)}")


def _failed(error: Exception, program: Path | None, report: _Report) -> int:
    code = complain(error, program)
    if isinstance(error, BudgetExceeded) and error.resource in _LIMITS:
        note(f"To go on from here, run it again with a higher {_LIMITS[error.resource]}.")
    elif isinstance(error, DeadlineExceeded):
        note("To go on from here, run it again, perhaps with a longer --timeout.")
    elif isinstance(error, CapabilityDenied):
        note("A program declares its grant with `@needs(tool, agent, ...)` above `main`.")
    kind = error_kind(error) if code == FAILED else InvalidInput.kind
    report.status = "cancelled" if isinstance(error, Cancelled) else "failed"
    report.more = {"error": {"kind": kind, "message": plain(explain(error, program))}}
    return code
