"""Converts between a step's Python types and the JSON that nodes exchange.

An output is passed on in the form that `extend.Codec.pack` returns, which is usually plain JSON.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, ValidationError

from runweave.core import InvalidInput, JsonObject, RunweaveError, ValueRefused, digest, extend


class InvalidStepOutput(RunweaveError, ValueError):
    """A step gave something that cannot be stored, or is not of the type that it declares."""

    kind = "invalid_output"


@dataclass(slots=True)
class Input:
    """A workflow input that is not plain JSON. Each resume passes it again."""

    value: Any = field(repr=False)
    data: Any


@dataclass(frozen=True, slots=True)
class StoredOutput:
    """An inner workflow's output, which is in its stored form already."""

    output: Any


class Codec:
    """Converts one type to and from JSON. Every output is converted, even without a restart."""

    def __init__(self, annotation: Any = Any) -> None:
        self.annotation = annotation
        try:
            self._codec = extend.Codec(annotation)
        except PydanticUserError as error:
            way = "Use a pydantic model, a dataclass or plain data."
            if error.code == "typed-dict-version":
                way = "Before Python 3.12, import TypedDict from typing_extensions."
            raise InvalidInput(
                f"{annotation!r} has no JSON form, so it cannot pass between steps. {way}"
            ) from None

    @cached_property
    def schema(self) -> JsonObject | None:
        """The JSON Schema of the type, if it has one that says anything."""
        with suppress(PydanticUserError):
            return self._codec.json_schema(tagged=False, titles=False) or None
        return None

    def load(self, stored: Any) -> Any:
        codec = self._codec
        try:
            if isinstance(stored, Input):
                if codec.annotation is Any and not codec.count_secrets(stored.value):
                    return codec.load(*codec.dump(stored.value))
                return codec.admit(stored.value)[0]
            return codec.unpack(stored)
        except ValidationError as error:
            raise InvalidInput(f"Its input does not fit its type ({_describe(error)}).") from None

    def dump(self, value: Any, readers: Iterable["Codec"] = ()) -> Any:
        """Return an output's stored form. This type and `readers` must read it back unchanged."""
        if isinstance(value, StoredOutput):
            return value.output
        try:
            return self._codec.pack(value, [reader._codec for reader in readers])
        except ValidationError as error:
            problem = f"Its output does not fit its type ({_describe(error)})."
        except ValueRefused as error:
            problem = f"Its output cannot be stored. At {error.message}"
        except (ValueError, RecursionError):
            problem = "Its output is not JSON."
        raise InvalidStepOutput(problem)


def to_input(value: Any) -> Any:
    """Prepare a workflow's input for its first node, or raise `InvalidInput`."""
    if extend.Codec.is_plain(value) and plain(value) == value:
        return extend.copy_json(value)
    try:
        value = extend.Codec.keep(value)
        return Input(value, extend.Codec.identify(value))
    except ValueRefused as error:
        raise InvalidInput(f"The input has no JSON form. At {error.message}") from None


def matches_stored_input(input: Any, stored: str) -> bool:
    """Return whether `stored` is the digest of this input, in the current format or format 1.

    The input keeps the form that matched, since its first step was recorded under that too.
    """
    if digest(plain(input)) == stored:
        return True
    for data in extend.Codec.format_1_forms(input.value) if isinstance(input, Input) else ():
        if digest(data) == stored:
            input.data = data
            return True
    return False


def plain(stored: Any) -> Any:
    """Return the plain JSON of a value that passes between nodes."""
    return stored.data if isinstance(stored, Input) else extend.Codec.strip(stored)


def _describe(error: ValidationError) -> str:
    """List each error's location and type. Pydantic's own message would quote the values."""
    found = error.errors(include_input=False, include_url=False, include_context=False)[:5]
    return "; ".join(f"{'.'.join(map(str, f['loc'])) or 'the value'}: {f['type']}" for f in found)
