"""Checks and normalizes callers' arguments."""

import inspect
from collections.abc import Awaitable, Iterable
from typing import TypeAlias, TypeVar

from runweave.core import InvalidInput

T = TypeVar("T")
Maybe: TypeAlias = T | Awaitable[T]


async def awaited(given: Maybe[T]) -> T:
    return await given if inspect.isawaitable(given) else given


def as_list(given: str | Iterable[str]) -> list[str]:
    """Treat a single string as one item, not as a sequence of letters."""
    return [given] if isinstance(given, str) else list(given)


def require_count(what: str, value: object, least: int = 0) -> None:
    if type(value) is not int or value < least:
        raise InvalidInput(f"`{what}` must be a whole number, {least} or more, unlike {value!r}.")
