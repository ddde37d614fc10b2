"""The one border between Python values and stored JSON. No value changes in silence at it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from ._admit import as_given, prepared, revealed, stored_in_format_1
from ._canonical import canonical
from ._data import is_plain, secrets_in
from ._place import Place

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class Codec:
    """Carries the values of one type into calls, out of them and between steps.

    Its methods raise pydantic's `ValidationError` for a value that the type does not allow, and
    `ValueRefused` for one that cannot be carried. Making one raises `PydanticUserError` if the
    type has no JSON form.
    """

    def __init__(self, annotation: Any = Any) -> None:
        self.annotation = annotation
        if annotation is not Any:
            _ = self.adapter

    @cached_property
    def adapter(self) -> "TypeAdapter[Any]":
        """Pydantic's adapter for the type."""
        from pydantic import PydanticUserError, TypeAdapter

        try:  # left alone, pydantic would turn NaN into null
            return TypeAdapter(self.annotation, config={"ser_json_inf_nan": "constants"})
        except PydanticUserError:  # the type has a configuration of its own
            return TypeAdapter(self.annotation)

    @cached_property
    def _place(self) -> Place:
        return Place.of() if self.annotation is Any else Place.of(self.adapter.core_schema)

    def admit(self, value: Any) -> tuple[Any, Any]:
        """Validate an argument. Give a copy for the function, and the JSON that records it.

        The JSON has a fingerprint for each `Secret`. If text became a secret in validation, as
        `count_secrets` tells, record `canonical` instead.
        """
        value = prepared(value, self._place)
        given = canonical(value, self._place) if self.annotation is Any else as_given(value)
        if self.annotation is Any:
            return _without_secrets(value), given
        if not is_plain(value):
            with suppress(Exception):  # its JSON may still fit, as a model's does a dict
                return self.adapter.validate_python(value), given
        return self.adapter.validate_json(to_json(revealed(value))), given

    def canonical(self, value: Any, given: Any = None) -> Any:
        """Give JSON by which to compare and show a validated value, the same in every process.

        Defaults are included, but a marker stands for one that a factory makes anew each time.
        `given` is the JSON that `admit` gave.
        """
        return canonical(value, self._place, given)

    is_plain: Callable[[Any], bool] = staticmethod(is_plain)
    stored_in_format_1: Callable[[Any, Any], bool] = staticmethod(stored_in_format_1)

    @staticmethod
    def count_secrets(value: Any) -> int:
        """Count the secrets in a value, however deep."""
        return sum(1 for _ in secrets_in(value))


def _without_secrets(value: Any) -> Any:
    """Reveal the secrets in what is otherwise JSON."""
    if isinstance(value, dict):
        return {key: _without_secrets(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_without_secrets(part) for part in value]
    return value if isinstance(value, float) else revealed(value)
