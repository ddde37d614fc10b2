"""The border between a step's Python types and the JSON that nodes exchange.

An output passes as the codec packs it, which is mostly just its JSON.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic import PydanticUserError, ValidationError

from runweave import core
from runweave.core import InvalidInput, RunweaveError, ValueRefused, digest


class InvalidStepOutput(RunweaveError, ValueError):
    """A step gave something that cannot be stored, or is not of the type that it declares."""

    kind = "invalid_output"


@dataclass(slots=True)
class Input:
    """A workflow's input that is more than JSON. Each invocation passes it, so none stores it."""

    value: Any = field(repr=False)
    data: Any


@dataclass(frozen=True, slots=True)
class Dumped:
    """An inner workflow's output, which is in its stored form already."""

    output: Any


class Codec:
    """Carries one type across the border. An output always makes the trip, restart or not."""

    def __init__(self, annotation: Any = Any) -> None:
        try:
            self._codec = core.Codec(annotation)
        except PydanticUserError as error:
            way = "Use a pydantic model, a dataclass or plain data."
            if error.code == "typed-dict-version":
                way = "Before Python 3.12, import TypedDict from typing_extensions."
            raise InvalidInput(
                f"{annotation!r} has no JSON form, so it cannot pass between steps. {way}"
            ) from None

    def load(self, stored: Any) -> Any:
        codec = self._codec
        try:
            if isinstance(stored, Input):
                if codec.annotation is Any and not codec.count_secrets(stored.value):
                    return codec.load(*codec.dump(stored.value))
                return codec.admit(stored.value)[0]
            return codec.unpack(stored)
        except ValidationError as error:
            raise InvalidInput(f"Its input does not fit its type ({_faults(error)}).") from None

    def dump(self, value: Any, readers: Iterable["Codec"] = ()) -> Any:
        """Give an output's stored form, from which this type and `readers` get it back equal."""
        if isinstance(value, Dumped):
            return value.output
        try:
            return self._codec.pack(value, [reader._codec for reader in readers])
        except ValidationError as error:
            problem = f"Its output does not fit its type ({_faults(error)})."
        except ValueRefused as error:
            problem = f"Its output cannot be stored. At {error.message}"
        except (ValueError, RecursionError):
            problem = "Its output is not JSON."
        raise InvalidStepOutput(problem)


def to_input(value: Any) -> Any:
    """Give a workflow's input as its first node takes it, or raise `InvalidInput`."""
    if core.Codec.is_plain(value) and plain(value) == value:
        return core.copy_json(value)
    try:
        value = core.Codec.keep(value)
        return Input(value, core.Codec.identify(value))
    except ValueRefused as error:
        raise InvalidInput(f"The input has no JSON form. At {error.message}") from None


def began_with(input: Any, stored: str) -> bool:
    """Say whether `stored` is the digest of this input, in its form of today or of format 1.

    The input keeps the form that matched, since its first step was recorded under that too.
    """
    if digest(plain(input)) == stored:
        return True
    for data in core.Codec.format_1_forms(input.value) if isinstance(input, Input) else ():
        if digest(data) == stored:
            input.data = data
            return True
    return False


def plain(stored: Any) -> Any:
    """Give just the JSON of what passes between nodes."""
    return stored.data if isinstance(stored, Input) else core.Codec.strip(stored)


def _faults(error: ValidationError) -> str:
    """Name the places and the kinds of fault; pydantic's own text would quote the values."""
    found = error.errors(include_input=False, include_url=False, include_context=False)[:5]
    return "; ".join(f"{'.'.join(map(str, f['loc'])) or 'the value'}: {f['type']}" for f in found)
