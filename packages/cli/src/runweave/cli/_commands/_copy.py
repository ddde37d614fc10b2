"""`runweave copy`."""

from pathlib import Path

from runweave.core import copy_store

from .._terminal._errors import UsageError
from .._terminal._output import say
from ._shared._command import command, open_store


@command("copy", example="runweave copy .runweave/store.db postgresql://app@db.example/runs")
async def copy(source: str, target: str, /) -> None:
    """Copy every run from one store to another, waiting ones included.

    After an interruption, copy again. The source keeps its runs: stop using it, or both stores
    will do the same work.

    Args:
        source: A SQLite file, or a postgresql:// URL.
        target: The same. A file is created, and runs that it has already are kept.
    """
    if Path(source).resolve() == Path(target).resolve():
        raise UsageError("The source and the target are the same store. Name another target.")
    async with open_store(source) as old, open_store(target, create=True) as new:
        written = await copy_store(old, new)
    done = f"Copied {written:,} stream(s)." if written else "There was nothing new to copy."
    say(f"{done} From now on, give --store the target.")
