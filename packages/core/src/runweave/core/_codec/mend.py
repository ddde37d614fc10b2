"""Corrects the two slips of a model that have only one meaning.

One is an object, a list or null written as JSON text, and the other is null for a field that may be
left out. Only a place that failed validation is changed, so valid JSON never is.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import ValidationError

from .._values.numbers import load_exact_json
from .arguments import reusable_copy
from .schema import SchemaNode

_MOST_ROUNDS = 8
_TAKES_NULL = frozenset({"nullable", "none", "any"})
_TAKES_TEXT = frozenset({"str", "any", "json", "bytes", "literal", "enum"})


def mend(data: Any, root: SchemaNode, validate: Callable[[Any], object]) -> Any:
    """Give a corrected copy of `data`, which may still be invalid, or `data` itself."""
    whole, changed = [reusable_copy(data)], False
    for _ in range(_MOST_ROUNDS):  # text may hold further slips
        if not sum(_correct(whole, root, path) for path in _faults(validate, whole[0])):
            break
        changed = True
    return whole[0] if changed else data


def _faults(validate: Callable[[Any], object], data: Any) -> list[tuple[Any, ...]]:
    try:
        validate(data)
    except ValidationError as error:
        return [each["loc"] for each in error.errors() if each["type"] != "missing"]
    except (Exception, SystemExit):  # a validator may raise anything; the caller meets it again
        return []
    return []


def _correct(whole: list[Any], root: SchemaNode, location: tuple[Any, ...]) -> bool:
    holder: Any = whole
    key: Any = 0
    above = place = root
    for step in location:
        if _has(holder[key], step):  # other steps name a member of a union
            holder, key, above, place = holder[key], step, place, place[step]
    part = holder[key]
    if part is None and isinstance(holder, dict) and not place.kinds & _TAKES_NULL:
        if any(record.may_omit(key) for record in above.records):
            del holder[key]
            return True
    elif isinstance(part, str) and not place.kinds & _TAKES_TEXT:
        with suppress(ValueError):
            if isinstance(parsed := load_exact_json(part), dict | list | None):
                holder[key] = parsed
                return True
    return False


def _has(part: Any, step: Any) -> bool:
    if isinstance(part, list):
        return type(step) is int and step < len(part)
    return isinstance(part, dict) and step in part
