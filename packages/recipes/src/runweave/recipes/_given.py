"""Taking what callers hand in."""

import inspect
from collections.abc import Awaitable, Iterable
from typing import TypeAlias, TypeVar

from runweave.core import InvalidInput

T = TypeVar("T")
Maybe: TypeAlias = T | Awaitable[T]


async def awaited(given: Maybe[T]) -> T:
    return await given if inspect.isawaitable(given) else given


def listed(given: str | Iterable[str]) -> list[str]:
    """Take a lone string as one item, and not as its letters."""
    return [given] if isinstance(given, str) else list(given)


def require_count(what: str, value: object, least: int = 0) -> None:
    if type(value) is not int or value < least:
        raise InvalidInput(f"`{what}` must be a whole number, {least} or more, unlike {value!r}.")
