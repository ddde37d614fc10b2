"""Finds where a value that was read back differs from the one that was stored."""

from collections.abc import Iterator, Mapping
from datetime import datetime, time
from enum import Enum
from typing import Any

from .canonical import canonical
from .json_form import COLLECTIONS, SETS, Path, fields_of, is_secret, secrets_in, sort_key
from .schema import SchemaNode

Difference = tuple[Path, Any]
"""A path, and the stored value's part at it."""


def differences(value: Any, back: Any, place: SchemaNode, path: Path = ()) -> Iterator[Difference]:
    """Give each part that changed. Under `Any`, a value's JSON is as good as the value."""
    if place.untyped and not place.classes:
        yield from secrets_in(value, path)
    elif (fields := fields_of(value)) is not None:
        others = fields_of(back) or {}
        if type(back) is not type(value) or others.keys() != fields.keys():
            yield path, value
            return
        for name, part in fields.items():
            below = place if getattr(value, "__pydantic_root_model__", False) else place[name]
            yield from differences(part, others[name], below, (*path, name))
    elif isinstance(value, Mapping) and isinstance(back, Mapping) and len(value) == len(back):
        keys = dict(zip(back, back, strict=True))
        for key, part in value.items():
            if key not in keys or not _alike(key, keys[key]):
                yield path, value
            else:
                yield from differences(part, back[key], place[key], (*path, key))
    elif isinstance(value, COLLECTIONS):
        kind = next(each for each in COLLECTIONS if isinstance(value, each))
        named = hasattr(value, "_fields") and type(back) is not type(value)
        if named or not isinstance(back, kind) or len(back) != len(value):
            yield path, value
            return
        for index, pair in enumerate(zip(_listed(value), _listed(back), strict=True)):
            yield from differences(*pair, place[index], (*path, index))
    elif not _alike(value, back):
        yield path, value


def _listed(items: Any) -> Any:
    if not isinstance(items, SETS):
        return items
    return sorted(items, key=lambda item: sort_key(canonical(item, SchemaNode.of())))


def _alike(value: Any, back: Any) -> bool:
    if isinstance(value, Iterator):  # which storing it has used up
        return True
    if type(value) is not type(back):
        exact = any(isinstance(each, Enum | bool) or is_secret(each) for each in (value, back))
        return not exact and {type(value), type(back)} <= {int, float} and value == back
    if isinstance(value, datetime | time):
        ours, theirs = (
            (each.isoformat(), getattr(each.tzinfo, "key", None)) for each in (value, back)
        )
        return ours == theirs
    if type(value).__eq__.__qualname__ == "object.__eq__" and not isinstance(value, Enum):
        return True  # it equals nothing but itself, so its JSON is all there is to go by
    try:
        return bool(value == back or (value != value and back != back))
    except (ValueError, TypeError, ArithmeticError):  # an array, or a signalling NaN
        return repr(value) == repr(back)
