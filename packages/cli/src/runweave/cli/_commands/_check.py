"""`runweave check`: which unfinished runs new code would break."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from runweave import ops
from runweave.core.extend import ReadOnly
from runweave.effect import Checked
from runweave.ops.extend import import_file
from runweave.store_sqlite import SqliteStore

from .._terminal._errors import FAILED, OK, CommandError, UsageError, explain
from .._terminal._output import note, one_line, plain, say, say_json, stdout_to_stderr
from .._terminal._words import counted
from ._shared._command import DEFAULT_STORE, JsonFlag, StoreFlag, Switch, command, open_store
from ._shared._replay_guard import guarded, refusal_in
from ._shared._service_file import service_in


@command("check", example="runweave check refund.py --store runs.db")
async def check(
    file: Path,
    /,
    *,
    task_queue: str | None = None,
    allow_io: Switch = False,
    store: StoreFlag = DEFAULT_STORE,
    json: JsonFlag = False,
) -> int:
    """Say which unfinished runs new code would break, and act on nothing.

    A copy of each run is resumed as far as it has been. No model, tool or person is asked, and the
    store is only read. The exit code is 1 unless every run would go on as before.

    Args:
        file: The new code: a program, or a file that makes a `Service`.
        task_queue: The name of the runs' program, if it is not the file's name without `.py`.
        allow_io: Let code outside tools write files, connect and start processes. It still may
            not write to a store.
    """

    def guard() -> AbstractContextManager[object]:
        return ReadOnly(everywhere=True) if allow_io else guarded()

    with stdout_to_stderr():
        with guard():
            module = import_file(file)
        if (service := service_in(module, file)) is None:
            program = ops.Program.of(module, file)
            async with open_store(store) as opened:
                with guard():
                    found = await ops.check(opened, program, name=task_queue)
        else:
            if task_queue is not None or store != DEFAULT_STORE:
                raise UsageError(f"{file} makes a `Service`, so its store and names are set there.")
            if isinstance(own := service.store, SqliteStore) and not own.path.exists():
                raise CommandError(f"There is no store at {own.path}, so no run is unfinished.")
            async with own if isinstance(own, AbstractAsyncContextManager) else nullcontext():
                with guard():
                    found = await service.check()
    _report([_explained(each, file.resolve()) for each in found], file, json)
    return OK if all(each.verdict == "fits" for each in found) else FAILED


def _explained(checked: Checked, file: Path) -> Checked:
    if checked.error is None:
        return checked
    if (what := refusal_in(checked.error)) is None:
        return replace(checked, reason=explain(checked.error, file))
    advice = "Skip that if `is_replaying(run)`, or pass --allow-io."
    advice = ReadOnly.ADVICE if what == ReadOnly.WHAT else advice
    return replace(
        checked, verdict="unknown", reason=f"It tries to {what} outside any tool. {advice}"
    )


def _report(found: list[Checked], file: Path, json: bool) -> None:
    if json:
        say_json([{"id": c.id, "verdict": c.verdict, "reason": c.reason or None} for c in found])
        return
    others = [each for each in found if each.verdict != "fits"]
    for each in others:
        say(f"{one_line(each.id)}: {each.verdict}. {plain(each.reason)}")
    runs = counted(len(found), "unfinished run")
    if not found:
        say(f"{file.name} has no unfinished runs in this store.")
        note("If they were started under another name, give that as --task-queue.", style="dim")
    elif others:
        say(f"Of {runs}, {len(others):,} may not go on as before.", style="red")
    else:
        say(f"{file.name} fits {'its' if len(found) == 1 else 'all'} {runs}.", style="green")
