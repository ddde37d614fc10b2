"""Keeps every digit of long numbers in the arguments of a tool defined by a JSON Schema."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from runweave.core import JsonObject

_Slot = tuple[Any, Any, float]


def keep_digits(arguments: JsonObject, fits: Callable[[JsonObject], bool]) -> None:
    """Replace each rounded float with an integer, or with text if the schema wants a string."""
    places: dict[tuple[str, ...], list[_Slot]] = defaultdict(list)
    for path, (holder, key, number) in _rounded(arguments, ()):
        if (exact := Decimal(str(number))) == exact.to_integral_value():
            holder[key] = int(exact)
        else:
            places[path].append((holder, key, number))

    def fits_as(slots: list[_Slot], form: Callable[[float], object]) -> bool:
        for holder, key, number in slots:
            holder[key] = form(number)
        return fits(arguments)

    for slots in places.values():  # where a list would fit too, the schema asks for nothing
        if fits_as(slots, lambda _: []) or not fits_as(slots, str):
            fits_as(slots, lambda number: number)


def _rounded(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], _Slot]]:
    for key, part in list(value.items() if isinstance(value, dict) else enumerate(value)):
        below = (*path, key) if isinstance(key, str) else path
        if isinstance(part, dict | list):
            yield from _rounded(part, below)
        elif isinstance(part, float) and str(part) != str(float(part)):
            yield below, (value, key, part)
