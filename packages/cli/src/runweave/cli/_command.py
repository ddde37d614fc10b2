"""From a typed function to a command: its parameters are the flags, its docstring the help."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from ._errors import OK, UsageError
from ._output import say

Command = Callable[[Sequence[str]], int]

StoreFlag = Annotated[str, Parameter(help="A SQLite file, or a postgresql:// URL.")]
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
        help_formatter="default" if sys.stdout.isatty() else "plain",
    )
    try:
        chosen, bound, _ = app.parse_args(argv, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        error.verbose = False
        raise UsageError(f"{error} See `runweave {name} --help`.") from error
    if chosen is function:
        return bound
    chosen(*bound.args, **bound.kwargs)
    say("Example:\n  " + example.replace("\n", "\n  "))
    return None
