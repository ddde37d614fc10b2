"""Corrects the two slips of a model that have only one meaning, and pads unfinished JSON.

One slip is an object, a list or null as JSON text, and the other is null for a field that may be
left out. Only a place that failed validation is changed, so valid JSON never is.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import ValidationError

from .._values.numbers import load_exact_json
from .arguments import reusable_copy
from .schema import SchemaNode

_MOST_ROUNDS = 8
_TAKES_NULL = frozenset({"nullable", "none", "any"})
_TAKES_TEXT = frozenset({"str", "any", "json", "bytes", "literal", "enum"})
_EMPTY: dict[str, Callable[[], Any]] = {
    "nullable": lambda: None,
    "str": str,
    **dict.fromkeys(("list", "set", "frozenset", "tuple"), list),
    **dict.fromkeys(("dict", "model", "dataclass", "typed-dict"), dict),
}


def mend(data: Any, root: SchemaNode, validate: Callable[[Any], object]) -> Any:
    """Give a corrected copy of `data`, which may still be invalid, or `data` itself."""
    whole, changed = [reusable_copy(data)], False
    for _ in range(_MOST_ROUNDS):  # text may hold further slips
        if not sum(_correct(whole, root, path) for path in _faults(validate, whole[0])):
            break
        changed = True
    return whole[0] if changed else data


def padded(data: Any, root: SchemaNode, validate: Callable[[Any], object]) -> Any:
    """Give a copy of `data` with an empty value for each missing field that can have one.

    An object of which nothing has been written yet is left as it is.
    """
    whole, made = [reusable_copy(data)], set[int]()
    for _ in range(_MOST_ROUNDS):  # an empty object has missing fields of its own
        if not (missing := _faults(validate, whole[0], missing=True)):
            break
        for *path, name in missing:
            holder, key, _, place = _find(whole, root, path)
            part = holder[key]
            empty = next((_EMPTY[kind] for kind in _EMPTY if kind in place[name].kinds), None)
            if not (empty and isinstance(part, dict) and (part or id(part) in made)):
                return data
            made.add(id(part.setdefault(name, empty())))
    return whole[0]


def _faults(
    validate: Callable[[Any], object], data: Any, *, missing: bool = False
) -> list[tuple[Any, ...]]:
    try:
        validate(data)
    except ValidationError as error:
        return [each["loc"] for each in error.errors() if (each["type"] == "missing") == missing]
    except (Exception, SystemExit):  # a validator may raise anything; the caller meets it again
        return []
    return []


def _find(
    whole: list[Any], root: SchemaNode, location: Sequence[Any]
) -> tuple[Any, Any, SchemaNode, SchemaNode]:
    """Give the container and key of the part at an error's location, and the place of each."""
    holder: Any = whole
    key: Any = 0
    above = place = root
    for step in location:
        if _has(holder[key], step):  # other steps name a member of a union
            holder, key, above, place = holder[key], step, place, place[step]
    return holder, key, above, place


def _correct(whole: list[Any], root: SchemaNode, location: tuple[Any, ...]) -> bool:
    holder, key, above, place = _find(whole, root, location)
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
