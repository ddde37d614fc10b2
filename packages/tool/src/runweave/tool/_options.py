"""The options of a tool."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

from runweave.core import EffectClass, InvalidInput, Risk
from runweave.effect import Reconciler

from ._errors import ToolError


class ToolOptions(TypedDict, total=False):
    """The options of `tool` and `Tool`. `approval` and `key` are given the checked arguments."""

    description: str
    """What the model is told. The default is the docstring."""
    effect: EffectClass
    """Its kind of side effect. The default, `unknown`, is never retried or run concurrently."""
    risk: Risk
    version: str
    id: str
    """The capability id, by default `tool:NAME`."""
    metadata: Mapping[str, Any]
    """JSON for the host, which no model sees."""
    approval: bool | Callable[[Mapping[str, Any]], bool]
    """Whether a person must approve a call first. By default only if it is `destructive`."""
    approval_expires: float
    """The seconds after which an approval that has no answer is refused. By default, never."""
    key: Callable[[Mapping[str, Any]], str]
    """Returns an idempotency key, such as an order number. A repeat call replays the first."""
    scope: Literal["execution", "store"]
    """Where a key is unique: in one execution (the default), or across the whole store."""
    reconciler: Reconciler
    """Finds out whether an interrupted call ran. `Completed` takes what the tool would return."""
    errors: Callable[[Exception], ToolError | None]
    """Turns the application's own exceptions into errors that are safe to show."""
    concurrent: bool
    """Whether a call may run alongside others. By default only a read without a key may."""
    timeout: float
    """The time limit of one call, in seconds. After it a read fails, and a write is in doubt."""
    max_input_bytes: int
    """By default 1 MiB."""
    max_output_bytes: int
    """By default 8 MiB."""


def check_options(name: str, options: ToolOptions) -> None:
    if unknown := options.keys() - ToolOptions.__optional_keys__:
        choices = ", ".join(sorted(ToolOptions.__optional_keys__))
        raise InvalidInput(f"The tool {name!r} has no option {min(unknown)!r}. Use {choices}.")
    if not isinstance(text := options.get("description"), str) or not text.strip():
        raise InvalidInput(f"The tool {name!r} needs a description: a docstring, or description=.")
    if options.get("scope", "store") not in ("execution", "store"):
        raise InvalidInput(f"The scope of the tool {name!r} must be 'execution' or 'store'.")
    for option, value in options.items():
        if option in ("key", "reconciler", "errors") and not callable(value):
            raise InvalidInput(f"{option}= of the tool {name!r} must be a function.")
        if option == "approval" and not (isinstance(value, bool) or callable(value)):
            raise InvalidInput(f"approval= of the tool {name!r} must be True, False or a function.")
        if option in ("key", "approval", "errors") and inspect.iscoroutinefunction(value):
            raise InvalidInput(f"{option}= of the tool {name!r} must not be async.")
        numeric = option in ("timeout", "approval_expires", "max_input_bytes", "max_output_bytes")
        if numeric and not (isinstance(value, int | float) and value > 0):
            raise InvalidInput(f"{option}= of the tool {name!r} must be a positive number.")
