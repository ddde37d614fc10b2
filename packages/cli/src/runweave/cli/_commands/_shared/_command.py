"""From a typed function to a command: its parameters are the flags, its docstring the help."""

import asyncio
import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter

from ..._terminal._errors import OK, UsageError
from ..._terminal._output import say

if TYPE_CHECKING:
    from cyclopts.help import HelpPanel
    from rich.console import Console

Command = Callable[[Sequence[str]], int]

StoreFlag = Annotated[
    str, Parameter(help="A SQLite file, or a postgresql:// URL.", metavar="STORE")
]
JsonFlag = Annotated[bool, Parameter(help="Print JSON.", negative=(), show_default=False)]
Switch = Annotated[bool, Parameter(negative=(), show_default=False)]


def command(name: str, *, example: str) -> Callable[[Callable[..., Any]], Command]:
    """Make a command of a function, sync or async, that gives an exit code or None."""

    def decorate(function: Callable[..., Any]) -> Command:
        def main(argv: Sequence[str]) -> int:
            if (bound := parse(function, argv, name=name, example=example)) is None:
                return OK
            result = function(*bound.args, **bound.kwargs)
            code: int | None = asyncio.run(result) if inspect.iscoroutine(result) else result
            return code or OK

        main.__doc__ = function.__doc__
        return main

    return decorate


def group(name: str, /, **commands: Command) -> Command:
    """Make a command whose first word chooses among others."""

    def main(argv: Sequence[str]) -> int:
        if argv and argv[0] in commands:
            return commands[argv[0]](argv[1:])
        if argv and argv[0] not in ("--help", "-h"):
            raise UsageError(f"`runweave {name}` takes {' or '.join(commands)}, not {argv[0]!r}.")
        say(f"Usage: runweave {name} COMMAND [OPTIONS]\n")
        for word, each in commands.items():
            say(f"  {word:<9}{(each.__doc__ or '').splitlines()[0]}")
        say(f"\nExample:\n  runweave {name} {next(iter(commands))} --help")
        return OK

    return main


def parse(
    function: Callable[..., Any], argv: Sequence[str], *, name: str, example: str
) -> inspect.BoundArguments | None:
    """Bind arguments to a function's parameters; give None after printing the help instead."""
    app = App(
        name=f"runweave {name}",
        default_command=function,
        default_parameter=Parameter(negative_iterable=()),
        version_flags=(),
        help_format="plaintext",
        help_formatter=_Help(),
    )
    try:
        chosen, bound, _ = app.parse_args(argv, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise UsageError(f"{_sentence(error)} See `runweave {name} --help`.") from error
    if chosen is function:
        return bound
    chosen(*bound.args, **bound.kwargs)
    say("Example:\n  " + example.replace("\n", "\n  "))
    return None


def _sentence(error: CycloptsError) -> str:
    error.verbose = False
    # Pydantic's own text runs to several lines, and quotes the value, which may be secret.
    if error.argument is not None and (problems := getattr(error.__cause__, "errors", None)):
        return f"Invalid value for {error.argument.name}: {problems()[0]['msg']}."
    if isinstance(error, MissingArgumentError):
        return re.sub(r"Parameter (\S+) requires an argument", r"Give a value for \1", str(error))
    return str(error)


class _Help:
    """Lays out the help in two columns with no frame, so that it suits a pipe too."""

    def render_usage(self, console: "Console", options: object, usage: object) -> None:
        say(f"Usage: {_flat(console, usage)}\n")

    def __call__(self, console: "Console", options: object, panel: "HelpPanel") -> None:
        if panel.format == "command":  # there is only --help itself
            return
        say(f"{panel.title}:".replace("Parameters", "Options"), style="bold")
        for entry in panel.entries:
            value = "|".join(entry.choices or ()) or entry.metavar
            label = ", ".join(entry.display_labels) + (f" {value}" if value and entry.names else "")
            words = _flat(console, entry.description)
            words += " (required)" if entry.required and entry.names else ""
            words += f" (default: {entry.default})" if entry.default is not None else ""
            lines = textwrap.wrap(
                words.strip(), max(console.width - 28, 30), break_on_hyphens=False
            )
            for left, right in zip_longest([label], lines, fillvalue=""):
                say(f"  {left:<24} {right}".rstrip())
        say()


def _flat(console: "Console", renderable: Any) -> str:
    segments = console.render(renderable or "", console.options.update_width(10_000))
    return " ".join("".join(segment.text for segment in segments).split())
