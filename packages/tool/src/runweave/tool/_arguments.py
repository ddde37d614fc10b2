"""Validates a call's arguments, and builds the JSON that is stored and matched on resume."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from runweave.core import JsonObject, Run
from runweave.core.extend import Codec
from runweave.effect import EffectRequest

from ._mismatch import SchemaMismatch
from ._shape import Validator

_MAX_NESTING = 100
_MASK = b'"**********"'


@dataclass(slots=True, eq=False, repr=False)
class Arguments:
    """Validated arguments. Only `values` holds a secret; the JSON forms hold its fingerprint."""

    values: dict[str, Any]
    """What the function gets."""
    given: JsonObject
    """The arguments as they were passed, which are stored as the effect's input."""
    _passed: dict[str, Any]
    _shape: Validator
    _checked: Any
    _hidden: JsonObject | None = None  # the fingerprints of secrets that were revealed
    _validated: JsonObject | None = field(default=None, init=False)

    def validated(self) -> JsonObject:
        """Return the validated arguments and their defaults, as JSON that is stable across runs.

        A default that differs each time, such as a `uuid4`, is replaced by a marker. Call this
        before the function runs, since the function may mutate its arguments.
        """
        if self._validated is None:
            canonical = self._shape.canonical(self._checked, self.given)
            self._validated = canonical | (self._hidden or {})
        return self._validated

    def hide_secrets(self) -> None:
        """Put a fingerprint in `given` for text that became a secret, or raise `SchemaMismatch`."""
        given, self._hidden = self.given, {}
        for name in given:
            value, passed = self.values.get(name), self._passed.get(name)
            if (held := Codec.count_secrets(value)) < Codec.count_secrets(passed):
                self._hidden[name] = given[name]  # revealed, for a parameter of plain text
            elif held:
                if _MASK in to_json(given[name]):  # as a model copies it from another tool's result
                    raise SchemaMismatch(
                        f"{name}: asterisks are the mask of a secret, not its value"
                    )
                given[name] = self._shape.canonical(self._checked, given)[name]

    def stored_in_format_1(self, input: Any) -> bool:
        """Return whether format 1 could have stored these arguments as `input`.

        It had sets in any order, asterisks for secrets, null for NaN, and long numbers rounded.
        """
        return Codec.stored_in_format_1(self._passed, input)


@dataclass(slots=True, eq=False, repr=False)
class Editor:
    """Makes a call's request again, with the arguments that a person has changed."""

    schema: JsonObject
    _passed: Mapping[str, Any]
    _request: Callable[[Mapping[str, Any], Run, str | None, str | None], EffectRequest]
    _run: Run
    _key: str | None
    _name: str | None

    def edited(self, changes: JsonObject) -> EffectRequest:
        return self._request({**self._passed, **changes}, self._run, self._key, self._name)


class _TooLarge(SchemaMismatch):
    """Arguments are past a limit, so no correction is tried."""


def read_arguments(
    shape: Validator, args: Mapping[str, Any] | None, limit: int, *, guess: bool = True
) -> Arguments:
    """Validate arguments, or raise `SchemaMismatch`. `limit` caps their JSON, in bytes.

    With `guess`, what fits several members of a union is read as the first, as pydantic does.
    """
    if type(args) is not dict and not isinstance(args, Mapping | None):
        raise SchemaMismatch("they are not an object")
    passed = dict(args or {})
    try:
        return _read(shape, passed, limit, guess=False)
    except _TooLarge:
        raise
    except SchemaMismatch as error:
        mismatch = error
    if (mended := shape.mend(passed)) is not passed:
        try:
            return _read(shape, mended, limit, guess=False)
        except SchemaMismatch as error:
            mismatch = error
    if guess and shape.has_unions:
        with suppress(SchemaMismatch):
            return _read(shape, passed, limit, guess=True)
    raise mismatch


def _read(shape: Validator, passed: dict[str, Any], limit: int, *, guess: bool) -> Arguments:
    if plain := Codec.is_plain(passed, _MAX_NESTING - 1):
        text, given = _encoded(passed, limit)
    elif Codec.is_plain(passed) and _nests_beyond(passed, _MAX_NESTING):
        raise _too_deep()
    if plain and not shape.has_unions:
        checked = shape.check(given, text)
    else:
        checked, given = shape.admit(passed, guess)
        if _nests_beyond(given, _MAX_NESTING):
            raise _too_deep()
        _encoded(given, limit)
    arguments = Arguments(shape.values(checked), given, passed, shape, checked)
    if shape.may_make_secrets or not plain:
        arguments.hide_secrets()
    return arguments


def _encoded(data: JsonObject, limit: int) -> tuple[bytes, JsonObject]:
    """Return the arguments as text, and a copy that was read from it."""
    try:
        if len(text := to_json(data)) > limit:
            raise _TooLarge(f"they are larger than {limit:,} bytes")
        return text, from_json(text, cache_strings="keys")  # which refuses too many digits
    except ValueError as error:
        if "surrogates not allowed" in str(error):
            raise SchemaMismatch(
                "they hold a lone surrogate, which is half of a character or an undecoded byte"
            ) from None
        raise SchemaMismatch("they are not JSON") from None


def _too_deep() -> _TooLarge:
    return _TooLarge(f"they are nested more than {_MAX_NESTING} deep")


def _nests_beyond(value: Any, room: int) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return not room or any(_nests_beyond(i, room - 1) for i in items if isinstance(i, dict | list))
