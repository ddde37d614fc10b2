"""Checks shared by everything that a user constructs. Each raises `InvalidInput`."""

import inspect
import math
from collections.abc import Callable, Mapping
from decimal import Decimal

from runweave.core import InvalidInput, money

MAX_NAME = 1024


def require_name(text: object, what: str) -> None:
    if type(text) in (int, float):
        raise InvalidInput(f'{what} must be a string. Put it in quotes, as in "1".')
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput(f"{what} must be a string that is not blank.")
    if len(text) > MAX_NAME:
        raise InvalidInput(f"{what} is longer than {MAX_NAME:,} characters. Shorten it.")
    if not text.isascii() and text != well_formed(text):
        raise InvalidInput(f"{what} holds half of a surrogate pair. Write valid Unicode.")


def well_formed(text: str) -> str:
    """Replace characters that UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()


def require_share(number: object, what: str) -> None:
    if not isinstance(number, int | float) or not 0 <= number <= 1:
        raise InvalidInput(f"{what} must be a number from 0 to 1, unlike {number!r}.")


def require_count(number: object, what: str, least: int = 0) -> None:
    if type(number) is not int or not least <= number < 2**63:
        raise InvalidInput(f"{what} must be a whole number, {least} or more.")


def require_positive(number: object, what: str) -> None:
    if not isinstance(number, int | float) or not 0 < number < math.inf:
        raise InvalidInput(f"{what} must be a finite number above 0, unlike {number!r}.")


def takes(function: Callable[..., object], /, *args: object, **kwargs: object) -> bool:
    """Return whether the function's signature accepts these arguments, without calling it."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # some built-ins have no signature
        pass
    return True


def parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # it is no function, or a built-in with no signature
        return {}


def dollars(amount: Decimal | int | str) -> Decimal:
    """Read money whose digits are few enough to be added up exactly and written out in full."""
    exact = money(amount)
    if exact >= 10**12 or not -60 <= int(exact.as_tuple().exponent) <= 12:
        raise InvalidInput("A cost must be under 10^12 dollars, with at most 60 decimal places.")
    return exact
