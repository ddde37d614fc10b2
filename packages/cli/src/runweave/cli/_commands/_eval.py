"""`runweave eval`: hands its words to `runweave.eval`, which has its own flags and exit codes."""

from typing import Annotated

from cyclopts import App, Parameter

from runweave.eval import main

evaluate = App(name="eval", help_flags=(), version_flags=(), end_of_options_delimiter="")


@evaluate.default
def _evaluate(*words: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> int:
    """Evaluate an agent or a program."""
    return main(words, prog="runweave eval")
