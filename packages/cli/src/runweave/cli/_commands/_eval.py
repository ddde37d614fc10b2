"""`runweave eval`."""

from typing import Annotated

from cyclopts import App, Parameter

from runweave.eval import main

evaluate = App(name="eval", help_flags=(), version_flags=(), end_of_options_delimiter="")


@evaluate.default
def _evaluate(*words: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> int:
    return main(words, prog="runweave eval")
