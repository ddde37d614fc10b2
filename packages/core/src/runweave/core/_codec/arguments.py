"""Prepares a call's arguments. They are passed again on resume, so they are never read back."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from itertools import islice, permutations, product
from typing import Any

from pydantic_core import from_json, to_json, to_jsonable_python

from .._values.json import MAX_DEPTH, LongNumber, canonical_json
from .canonical import canonical
from .json_form import (
    SCALARS,
    SETS,
    Path,
    ValueRefused,
    fix_json,
    is_nonfinite,
    is_plain,
    is_secret,
    jsonable,
    nonfinite_text,
    parts_of,
    refusal,
    sort_key,
)
from .schema import SchemaNode

_MOST_DIGITS = 4000
_MOST_ORDERS = 5040


def copy_for_validation(value: Any, place: SchemaNode, path: Path = ()) -> Any:
    """Copy a value for validation: long numbers as the type needs them, and JSON under `Any`."""
    if (kind := type(value)) in SCALARS:
        return value
    if len(path) > MAX_DEPTH:
        raise refusal(path[:1], value, f"is nested more than {MAX_DEPTH} deep", "Flatten it.")
    if kind is LongNumber:
        return _number(value, place, path)
    if isinstance(value, Iterator):
        value, kind = list(value), list
    if kind is dict or (isinstance(value, Mapping) and not isinstance(value, dict)):
        value = {
            key: copy_for_validation(part, place[key], (*path, key)) for key, part in value.items()
        }
        if all(type(key) is str for key in value):
            return value
    elif kind in (list, tuple):
        items = [copy_for_validation(part, place[i], (*path, i)) for i, part in enumerate(value)]
        return items if place.untyped else kind(items)
    elif kind in SETS and not place.kinds & {"set", "frozenset"}:
        members = sorted(value, key=lambda member: sort_key(canonical(member, SchemaNode.of())))
        return copy_for_validation(members, place, path)
    if place.untyped:
        return jsonable(value, _untyped, path)
    with suppress(Exception):  # not everything can be copied
        return deepcopy(value)
    return value


def _untyped(value: Any, data: Any, path: Path) -> Any:
    if is_secret(value):
        return value
    raise refusal(path, value, "is NaN or infinity, which is not JSON", "Annotate it as float.")


def _number(number: LongNumber, place: SchemaNode, path: Path) -> Any:
    exact = Decimal(repr(number))
    if abs(exact.adjusted()) > _MOST_DIGITS:
        raise refusal(path, 0.0, "has over 4,000 digits", "Give it as text.")
    if place.kinds & {"decimal", "fraction"}:
        return exact if "str" in place.kinds else repr(number)
    if "int" in place.kinds and exact == exact.to_integral_value():
        return int(exact)
    if "int" in place.kinds and "float" not in place.kinds:
        return repr(number)  # which is refused, where the float might pass for a whole number
    if is_nonfinite(number):
        raise refusal(path, 0.0, "is too large", "Annotate it as Decimal.")
    return float(number) if "float" in place.kinds else number


def reusable_copy(value: Any, depth_left: int = MAX_DEPTH) -> Any:
    if isinstance(value, Iterator):
        value = list(value)
    if depth_left and type(value) is dict:
        return {key: reusable_copy(part, depth_left - 1) for key, part in value.items()}
    if depth_left and type(value) in (list, tuple):
        return type(value)(reusable_copy(part, depth_left - 1) for part in value)
    if not isinstance(value, SETS):  # a copy of one may have another order than format 1 stored
        with suppress(Exception):
            return deepcopy(value)
    return value


def argument_json(value: Any, *, round_trip: bool = False) -> Any:
    """Give the JSON of what a caller passed, with a fingerprint for each secret."""

    def fixer(part: Any, data: Any, path: Path) -> Any:
        return canonical(part, SchemaNode.of())

    try:
        return jsonable(value, fixer, round_trip=round_trip)
    except ValueRefused:
        if not _holds_bytes(value):
            raise
        return canonical(value, SchemaNode.of())


def _holds_bytes(value: Any, depth_left: int = 16) -> bool:
    if isinstance(value, bytes | bytearray):
        return True
    return depth_left > 0 and any(
        _holds_bytes(part, depth_left - 1) for part in sum(parts_of(value), ())
    )


def json_with_secrets(value: Any) -> Any:
    """Give the JSON of a value with its secrets in the clear, for validation only."""

    def fixer(part: Any, data: Any, path: Path) -> Any:
        return (
            json_with_secrets(part.get_secret_value()) if is_secret(part) else nonfinite_text(part)
        )

    return jsonable(value, fixer, round_trip=True)


def format_1_forms(value: Any) -> Iterator[Any]:
    """Give JSON that format 1 may have had for a value, trying up to 5,040 orders of its sets."""
    sets: list[list[Any]] = []

    def as_it_is(members: list[Any]) -> list[Any]:
        sets.append(members)
        return members

    try:
        data = to_jsonable_python(value, round_trip=True)
        data = fix_json(value, data, lambda _, item, __: item, order=as_it_is)
    except (ValueError, TypeError, RecursionError):
        return
    if is_plain(data):
        orders = [list(islice(permutations(members), _MOST_ORDERS)) for members in sets]
        for choice in islice(product(*orders), _MOST_ORDERS):
            for members, order in zip(sets, choice, strict=True):
                members[:] = order
            yield data


def stored_in_format_1(value: Any, stored: Any) -> bool:
    """Say whether `stored` is pydantic's own JSON for a value, with sets in any order."""
    try:
        forms = from_json(to_json(value)), deepcopy(stored)
        now, then = (
            canonical_json(fix_json(value, each, lambda _, data, __: data)) for each in forms
        )
    except (ValueError, TypeError, RecursionError):
        return False
    return now == then
