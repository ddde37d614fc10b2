"""The table of commands, and the one place where an error becomes a sentence and an exit code."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import NamedTuple

from ._terminal._errors import FAILED, INTERRUPTED, OK, UsageError, complain
from ._terminal._output import note, say


class Entry(NamedTuple):
    """A command: `target` is `module:function`, which takes arguments and gives an exit code."""

    target: str
    summary: str
    extra: str | None = None
    """The package, beyond the command line's own needs, that it cannot start without."""
    keywords: Mapping[str, str] = {}


COMMANDS = {
    "run": Entry("._commands._run:main", "Run a program, or resume it."),
    "runs": Entry("._commands._runs:runs", "List runs."),
    "show": Entry("._commands._show:show", "Show what a run did, or follow it."),
    "cancel": Entry("._commands._runs:cancel", "Cancel a run in any process."),
    "inbox": Entry("._commands._inbox:inbox", "List all that waits for a person."),
    "answer": Entry("._commands._inbox:answer", "Answer an approval or a question."),
    "resolve": Entry(
        "runweave.cli._commands._inbox:resolve", "Say what became of an effect in doubt."
    ),
    "ui": Entry("._commands._ui:ui", "See and steer runs in a browser."),
    "why": Entry("._commands._why:why", "Trace a result back to where it came from."),
    "replay": Entry(
        "runweave.cli._commands._replay:replay", "Check a program against a run's record."
    ),
    "fork": Entry(
        "runweave.cli._commands._fork:fork", "Continue a copy of a run from an earlier point."
    ),
    "diff": Entry(
        "runweave.cli._commands._diff:diff", "Compare two versions or branches of a context."
    ),
    "export": Entry(
        "runweave.cli._commands._show:export", "Print all that is stored of a run, as JSON."
    ),
    "prune": Entry("._commands._runs:prune", "Delete old runs that have ended."),
    "copy": Entry("._commands._copy:copy", "Copy every run to another store."),
    "verify": Entry("._commands._verify:verify", "Check a store for damage."),
    "worker": Entry(
        "runweave.cli._commands._worker:worker", "Serve a program on Temporal.", "temporal"
    ),
    "mcp": Entry(
        "runweave.cli._commands._mcp:main", "Serve tools over MCP, or list a server's.", "mcp"
    ),
    "eval": Entry("runweave.eval:main", "Evaluate a program.", "eval", {"prog": "runweave eval"}),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `runweave` command on `argv`, by default the process's, and give its exit code.

    That is 0 completed, 1 failed, 2 wrong usage, 3 waiting for a person or 130 interrupted.
    """
    try:
        code = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        note("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # the reader left, as `head` does; the flush at exit would fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception as error:
        return complain(error)
    return code


def _dispatch(argv: Sequence[str]) -> int:
    match list(argv):
        case [] | ["--help" | "-h" | "help"]:
            say(_help())
        case ["--version"]:
            say(f"runweave {_version()}")
        case ["help", name]:
            return _dispatch([name, "--help"])
        case [name, *rest] if name in COMMANDS:
            return _load(COMMANDS[name])(rest, **COMMANDS[name].keywords)
        case [name, *_]:
            close = [f"run {name}"] if name.endswith(".py") else get_close_matches(name, COMMANDS)
            advice = f"Did you mean `runweave {close[0]}`?" if close else "See `runweave --help`."
            raise UsageError(f"There is no command {name!r}. {advice}")
    return OK


def _load(entry: Entry) -> Callable[..., int]:
    if entry.extra:
        import_module(f"runweave.{entry.extra}")
    module, _, function = entry.target.partition(":")
    command: Callable[..., int] = getattr(import_module(module, __package__), function)
    return command


def _version() -> str:
    from importlib.metadata import distributions

    found = (d for name in ("runweave-cli", "runweave-bundle") for d in distributions(name=name))
    return next((distribution.version for distribution in found), "unknown")


def _help() -> str:
    commands = "\n".join(f"  {name:<9}{entry.summary}" for name, entry in COMMANDS.items())
    return (
        "Usage: runweave COMMAND [OPTIONS]\n\n"
        "Run LLM agents that act on the world, and see and steer what they do.\n\n"
        f"{commands}\n\n"
        "Each command has its own --help.\n"
        "Exit codes: 0 completed, 1 failed, 2 wrong usage, 3 waiting for a person.\n\n"
        "Example:\n  runweave run examples/expense_audit.py --yes"
    )
