"""Validates a call's arguments, and builds the JSON that is stored and matched on resume."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from runweave.core import JsonObject
from runweave.core.extend import Codec, copy_json
from runweave.effect import EffectRequest

from ._mismatch import SchemaMismatch
from ._shape import Validator

_MAX_NESTING = 100
_MASK = b'"**********"'


@dataclass(slots=True, repr=False)
class Arguments:
    """Validated arguments. Only `values` holds a secret; the JSON forms hold its fingerprint."""

    values: dict[str, Any]
    """What the function gets."""
    given: JsonObject
    """The arguments as they were passed, which are stored as the effect's input."""
    _passed: dict[str, Any]
    _canonical: Callable[[], JsonObject]
    _validated: JsonObject | None = field(default=None, init=False)

    def validated(self) -> JsonObject:
        """Return the validated arguments and their defaults, as JSON that is stable across runs.

        A default that differs each time, such as a `uuid4`, is replaced by a marker. Call this
        before the function runs, since the function may mutate its arguments.
        """
        if self._validated is None:
            self._validated = self._canonical()
        return self._validated

    def stored_in_format_1(self, input: Any) -> bool:
        """Return whether format 1 could have stored these arguments as `input`.

        It had sets in any order, asterisks for secrets, null for NaN, and long numbers rounded.
        """
        return Codec.stored_in_format_1(self._passed, input)


@dataclass(slots=True, repr=False)
class Editor:
    """Makes a call's request again, with the arguments that a person has changed."""

    schema: JsonObject
    _passed: Mapping[str, Any]
    _request: Callable[[Mapping[str, Any]], EffectRequest]

    def edited(self, changes: JsonObject) -> EffectRequest:
        return self._request({**self._passed, **changes})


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
    if plain := Codec.is_plain(passed):
        text = _encoded(passed, limit)
    if plain and not shape.has_unions:
        given = from_json(text)
        checked = shape.check(given, text)
    else:
        checked, given = shape.admit(passed, guess)
        _encoded(given, limit)
    values = shape.values(checked)
    hidden: JsonObject = {}
    for name in given:
        if type(values.get(name)) is str and type(passed.get(name)) is str:
            continue
        held = Codec.count_secrets(values.get(name))
        if held < Codec.count_secrets(passed.get(name)):  # revealed, for a parameter of plain text
            hidden[name] = given[name]
        elif held:
            if _MASK in to_json(given[name]):  # as a model copies it from another tool's result
                raise SchemaMismatch(f"{name}: asterisks are the mask of a secret, not its value")
            given[name] = shape.canonical(checked, given)[name]
    return Arguments(
        values, given, passed, lambda: copy_json(shape.canonical(checked, given) | hidden)
    )


def _encoded(data: JsonObject, limit: int) -> bytes:
    try:
        text = to_json(data)
        if len(text) > limit:
            raise _TooLarge(f"they are larger than {limit:,} bytes")
        if len(text) > 2 * _MAX_NESTING:
            if _nests_beyond(data, _MAX_NESTING):
                raise _TooLarge(f"they are nested more than {_MAX_NESTING} deep")
            from_json(text)  # which refuses a number of too many digits
    except ValueError:
        raise SchemaMismatch("they are not JSON") from None
    return text


def _nests_beyond(value: Any, room: int) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return not room or any(_nests_beyond(i, room - 1) for i in items if isinstance(i, dict | list))
