"""The limits on requests, and counting the streams that are open."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from runweave.core import InvalidInput

from .._access.caller import Caller
from .._problems import TRY_SOON, Problem


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What one process of an `App` accepts. A request that waits for a reply counts as a stream."""

    body_bytes: int = 4 << 20
    """The size of a request's body."""
    streams: int = 10_000
    """How many streams may be open at once."""
    streams_per_account: int = 100
    """How many of them one account may have. A caller with `all_accounts` is not held to it."""
    stream_seconds: float = 900
    """When a stream with no end of its own is closed, so that its reader is authenticated anew."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if not (isinstance(value := getattr(self, each.name), int | float) and value > 0):
                raise InvalidInput(f"The limit `{each.name}` is a number above zero.")


class OpenStreams:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._total = limits, 0
        self._by_account = Counter[str | None]()

    @contextmanager
    def counting(self, caller: Caller) -> Iterator[None]:
        """Count one more while the block runs, or refuse it."""
        limits, account, held = self._limits, caller.account, "all_accounts" not in caller.rights
        if held and self._by_account[account] >= limits.streams_per_account:
            detail = f"Your account has {limits.streams_per_account} streams open. Close one."
            raise Problem(429, "too_many_streams", detail, TRY_SOON)
        if self._total >= limits.streams:
            detail = "The server has as many streams open as it may. Try again."
            raise Problem(429, "too_many_streams", detail, TRY_SOON)
        self._total += 1
        self._by_account[account] += held
        try:
            yield
        finally:
            self._total -= 1
            self._by_account[account] -= held
            if not self._by_account[account]:
                del self._by_account[account]
