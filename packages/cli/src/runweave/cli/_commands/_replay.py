"""`runweave replay`: a program again from its record, to see whether it still does the same."""

from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

from runweave.agent import AllowChanges
from runweave.core import Outcome, Store
from runweave.core.extend import Codec, History
from runweave.effect import Diverged, Replayed
from runweave.effect import replay as replay_execution
from runweave.ops import Program
from runweave.ops.extend import RecordedCall

from .._terminal._errors import FAILED, OK, CommandError, complain
from .._terminal._output import command_line, note, outline, say, say_json, stdout_to_stderr
from ._shared._command import DEFAULT_STORE, JsonFlag, StoreFlag, Switch, command, open_store
from ._shared._replay_guard import ReplayGuard, guarded
from ._shared._run_flags import flag


@command("replay", example="runweave replay ticket-77")
async def replay(
    id: str,
    /,
    *,
    program: Path | None = None,
    allow_io: Switch = False,
    store: StoreFlag = DEFAULT_STORE,
    json: JsonFlag = False,
) -> int:
    """Run a program again from its record, and name the first point at which it diverges.

    Stored replies, results and answers stand in for models, tools and people. The store is only
    read. The exit code is 1 if the program diverges.

    Args:
        id: The run to replay.
        program: The file to replay with, if not the one that was run.
        allow_io: Let code outside tools write files, connect and start processes.
    """
    async with open_store(store) as opened:
        file = (program or (await RecordedCall.read(opened, id)).path).resolve()
        with stdout_to_stderr(), nullcontext(ReplayGuard()) if allow_io else guarded() as guard:
            ending = await _attempt(opened, id, file, guard)
    for path in guard.skipped:
        note(f"Not written, as this is a replay: {path}")
    if isinstance(ending, Diverged):
        _diverged(ending, id, file, store, json, other=program is not None)
        return FAILED
    _matched(ending, id, json)
    return OK


async def _attempt(
    store: Store, id: str, file: Path, guard: ReplayGuard
) -> Replayed[Outcome[Any]] | Diverged:
    try:
        program = Program.load(file)
        forked = bool(await History.forked_from(store, id))

        async def again(**options: Any) -> Outcome[Any]:
            options["policies"] = [*options["policies"], *[AllowChanges()] * forked]
            call = RecordedCall.of(options["metadata"], id)
            with chdir(call.cwd) if call.cwd.is_dir() else nullcontext():
                values = program.decode(call.arguments)
                for secret in (flag(name) for name in values if Codec.count_secrets(values[name])):
                    note(f"{secret} is a secret and was not stored, so a replay gets asterisks.")
                return await program.execute(values, **options)

        return await replay_execution(store, id, again)
    except Exception as error:
        if guard.refused:
            raise CommandError(
                f"{file.name} tries to {guard.refused} outside any tool, which a replay refuses. "
                "Move that into a tool, skip it if `is_replaying(run)`, or pass --allow-io."
            ) from error
        if guard.stores.has_refused:
            raise CommandError(
                f"{file.name} tries to {guard.stores.WHAT} outside any tool, which a replay "
                f"refuses. {guard.stores.ADVICE} With --allow-io it may write to other stores "
                "than the replayed one."
            ) from error
        if isinstance(error, Diverged):
            return error
        raise


def _diverged(error: Diverged, id: str, file: Path, store: str, json: bool, *, other: bool) -> None:
    if json:
        say_json({"status": "diverged", "id": id, "at": error.address, "reason": error.reason})
        return
    say(f"Diverged at {error.address}: {error.reason}.", style="red")
    if error.__cause__ is not None:
        complain(error.__cause__, file)
    else:
        program = ["--program", str(file)] if other else []
        fork = command_line("fork", id, "--at", error.address, *program, store=store)
        note(f"To go on from a recorded point with the code as it is now:\n  {fork}")


def _matched(replayed: Replayed[Outcome[Any]], id: str, json: bool) -> None:
    outcome, effects = replayed.outcome, replayed.effects
    result = outcome.output if outcome and outcome.status == "completed" else None
    if json:
        found = {"effects": effects, "ended_at": replayed.ended_at, "result": result}
        say_json({"status": "matched", "id": id} | found)
        return
    if result is not None:
        say(result if isinstance(result, str) else "\n".join(outline(result)))
    say(f"Matched the record of {id}: {effects:,} effect{'s' * (effects != 1)}.", style="green")
    if replayed.ended_at:
        say(f"The record has no result for {replayed.ended_at}, so the replay stopped there.")
