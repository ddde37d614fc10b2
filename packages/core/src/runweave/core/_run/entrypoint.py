"""One way to call an agent, a workflow or a function, for packages that serve or evaluate them."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Unpack

from .._codec.codec import Codec
from .._limits.grant import Grantable
from .._values.errors import InvalidInput
from .._values.signature import signature_of
from .execute import Outcome, RunOptions, execute
from .run import Run


class Entrypoint:
    """Calls an agent, a workflow or an `async def function(run, input)` in the same way.

    `name` is by default the target's own. A function's root run is granted `needs`, by default
    what the function declares. Calling does not validate the input; `validate` does.
    """

    def __init__(
        self, target: Any, *, name: str | None = None, needs: Iterable[Grantable] | None = None
    ) -> None:
        self._is_function = not any(callable(getattr(target, m, None)) for m in ("run", "run_in"))
        if self._is_function and not callable(target):
            raise InvalidInput("Give an agent, a workflow or `async def main(run, input)`.")
        own_name = getattr(target, "__name__" if self._is_function else "name", "run")
        self.name: str = own_name if name is None else name
        self._target, self._needs = target, needs

    @cached_property
    def input_type(self) -> Any:
        """A function's annotation, or `str` for an agent. A workflow checks its own: `Any`."""
        if not self._is_function:
            return str if hasattr(self._target, "model") else Any
        hints = [p.annotation for p in signature_of(self._target).parameters.values()][1:]
        return hints[0] if hints and hints[0] is not inspect.Parameter.empty else Any

    @cached_property
    def takes_input(self) -> bool:
        """False for a function whose only parameter is the run."""
        if not self._is_function:
            return True
        with suppress(ValueError):  # a builtin
            parameters = list(inspect.signature(self._target).parameters.values())
            return len(parameters) != 1 or parameters[0].kind is inspect.Parameter.VAR_POSITIONAL
        return True

    @cached_property
    def output_type(self) -> Any:
        """A function's return annotation or an agent's output type, or else `Any`."""
        if not self._is_function:
            return getattr(self._target, "output", Any) if hasattr(self._target, "model") else Any
        hint = signature_of(self._target).return_annotation
        return Any if hint is inspect.Signature.empty else hint

    def validate(self, input: Any) -> Any:
        """Convert a value, or its JSON, to `input_type`. Raises `InvalidInput` if it won't fit."""
        from pydantic import ValidationError

        try:
            return Codec(self.input_type).admit(input)[0]
        except ValidationError as error:  # its own text quotes the value, which may be secret
            first = error.errors()[0]
            where = ".".join(map(str, ("input", *first["loc"])))
            raise InvalidInput(f"Invalid {where} for {self.name!r}: {first['msg']}.") from None

    async def run(self, input: Any, /, **options: Unpack[RunOptions]) -> Outcome[Any]:
        """Call the target in a run of its own, as `execute` does."""
        if not self._is_function:
            outcome: Outcome[Any] = await self._target.run(input, **options)
            return outcome
        needs = getattr(self._target, "capabilities", ()) if self._needs is None else self._needs
        return await execute(partial(self.run_in, input=input), self.name, needs, **options)

    async def run_in(self, run: Run, input: Any) -> Any:
        """Call a function or an agent in a run that was opened for it, and return its output."""
        call = self._target if self._is_function else self._target.run_in
        result = await (call(run, input) if self.takes_input else call(run))
        return result.output if isinstance(result, Outcome) else result
