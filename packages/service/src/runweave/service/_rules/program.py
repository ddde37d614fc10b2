"""A program under the name by which jobs ask for it, with its input and output as JSON."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, Unpack

from pydantic import PydanticUserError, ValidationError

from runweave.core import InvalidInput, Outcome, RunOptions
from runweave.core.extend import Codec, Entrypoint

from .._jobs.ending import Ending
from .._jobs.job import Job
from .._jobs.submission import Submission, require_name

GUARDS = "_runweave_guards"
"""The property by which a workflow is known, and gives the guards of its first agent."""


class Runnable(Protocol):
    """An agent, a workflow, or anything else with their `name` and `run`."""

    @property
    def name(self) -> str: ...

    async def run(self, input: Any, /, **options: Unpack[RunOptions]) -> Outcome[Any]: ...


Target = Runnable | Callable[..., Awaitable[Any]]
"""An agent, a workflow or an `async def main(run, input)`, whose input may be left out."""


class Program:
    """What a worker runs. Unless it is `typed`, it gets its input as JSON, unchecked."""

    is_agent = False
    is_guarded = False

    def __init__(self, target: Target, name: str | None = None, *, typed: bool = True) -> None:
        is_runnable = hasattr(target, "run") and hasattr(target, "name")
        if not (is_runnable or inspect.iscoroutinefunction(target)):
            raise InvalidInput(
                "A worker serves an agent, a workflow or `async def main(run, input)`."
            )
        self.target, self.entry = target, Entrypoint(target)
        self.name = require_name(self.entry.name if name is None else name, "A program's name")
        self._default = self._read_signature(target) if typed and not is_runnable else None
        if typed and is_runnable and hasattr(target, "input_type"):  # as a workflow has
            self.entry.input_type = target.input_type
        self.keeps_policies = not is_runnable or self.is_agent or hasattr(type(target), GUARDS)
        """Whether it is sure to open its run with the policies that it is given."""
        try:
            self._input = Codec(self.entry.input_type) if typed else None
        except PydanticUserError:
            raise InvalidInput(
                f"The input of {self.name!r} has a type that cannot be stored as JSON. Give it an "
                "id or a name to look up."
            ) from None

    def _read_signature(self, function: Any) -> Any:
        """Refuse a function that no worker could call, and give its input's default, or None."""
        signature = inspect.signature(function)
        try:
            signature.bind(*[None] * (1 + self.entry.takes_input))
        except TypeError:
            raise InvalidInput(
                f"{self.name!r} must take the run and at most one input, as `main(run, order)` "
                "does. Put several values in one dataclass or pydantic model."
            ) from None
        defaults = [each.default for each in signature.parameters.values()][1:2]
        return next((each for each in defaults if each is not inspect.Parameter.empty), None)

    def encode(self, input: Any) -> Any:
        """Check an input, and give the JSON from which a worker makes the same value.

        `...` stands for one that was left out.
        """
        if input is ...:
            input = self._default
        if input is not None and not self.entry.takes_input:
            raise InvalidInput(f"{self.name!r} takes no input. Add a parameter after the run.")
        return input if self._input is None else self._input.pack(self.entry.validate(input))

    def awaits_guard(self, submission: Submission) -> bool:
        """Say whether it has guards that have yet to see the text."""
        return self.is_guarded and not submission.is_screened

    async def screen(self, submission: Submission) -> Submission:
        """Let its guards refuse or rewrite the text, unless they have seen it."""
        return submission

    def is_refusal(self, error: Exception) -> bool:
        """Say whether an error of `screen` is a guard's verdict on the text."""
        return False

    def load(self, submission: Submission) -> Any:
        """Undo `encode`, or raise `InvalidInput` if the input's type has changed since."""
        stored = submission.input
        if submission.is_screened and stored is None:
            raise InvalidInput("Its text was refused, and is not kept. Start it with another.")
        try:
            return stored if self._input is None else self._input.unpack(stored)
        except ValidationError:  # its text quotes the value, unlike that of `validate`
            return self.entry.validate(Codec.strip(stored))

    async def run(self, submission: Submission, options: RunOptions) -> Outcome[Any]:
        """Run it on the input that was submitted."""
        return await self.entry.run(self.load(submission), **options)

    async def ended(self, job: Job, ending: Ending) -> None:
        """Act on how an attempt ended, before that is stored. A crash may have it called again."""

    def ending_of(self, outcome: Outcome[Any]) -> Ending:
        """Describe an outcome, with what `decode` needs if the JSON alone would not do."""
        ending = Ending.of_outcome(outcome)
        if outcome.status == "completed" and self._output.annotation is not Any:
            with suppress(Exception):  # it holds a secret, or is not what the program declares
                if (packed := self._output.pack(outcome.output)) != ending.output:
                    return replace(ending, packed=packed)
        return ending

    def decode(self, ending: Ending) -> Any:
        """Give a stored result as the declared type, or as JSON if that cannot be made from it."""
        with suppress(ValidationError):
            if ending.packed is not None:
                return self._output.unpack(ending.packed)
            return self._output.load(ending.output)
        return ending.output

    @cached_property
    def _output(self) -> Codec:
        with suppress(PydanticUserError):
            return Codec(getattr(self.target, "output_type", self.entry.output_type))
        return Codec()
