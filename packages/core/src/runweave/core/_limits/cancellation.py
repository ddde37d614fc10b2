"""Cancellation and deadlines: a tree of tokens, and a guard that interrupts awaits.

A token knows its parent but not its children, so making one costs nothing and none is ever
leaked. An open guard registers with every token above it.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cache
from types import TracebackType

import anyio

from .._values.clock import SYSTEM_CLOCK, Clock
from .._values.errors import Cancelled, DeadlineExceeded, InvalidInput, RunweaveError


class Cancellation:
    """Says whether work must stop, because it was cancelled or its deadline has passed.

    Cancelling a token cancels all below it, later ones included, and none above or beside it.
    """

    __slots__ = ("_guards", "_parent", "_reason", "clock", "deadline")

    def __init__(self, *, timeout: float | None = None, clock: Clock = SYSTEM_CLOCK) -> None:
        self.clock = clock
        self.deadline = None if timeout is None else _deadline(timeout, clock)
        """When the work must have ended, on `clock.monotonic()`."""
        self._parent: Cancellation | None = None
        self._reason: RunweaveError | None = None
        self._guards: dict[Guard, None] = {}

    def child(self, *, timeout: float | None = None) -> "Cancellation":
        """Make a token below this one, with the earlier of the two deadlines."""
        child = Cancellation.__new__(Cancellation)
        child.clock, child._parent, child._reason, child._guards = self.clock, self, None, {}
        child.deadline = None if timeout is None else _deadline(timeout, self.clock)
        if self.deadline is not None and (child.deadline is None or self.deadline < child.deadline):
            child.deadline = self.deadline
        return child

    def cancel(self, reason: RunweaveError | None = None) -> None:
        """Stop the work, from any task or thread. It raises `reason`, by default `Cancelled`."""
        if self._reason is None:
            self._reason = reason or Cancelled("The work was cancelled.")
            for guard in self._guards.copy():
                guard._interrupt()

    @property
    def reason(self) -> RunweaveError | None:
        """The error that stops this work, or None while it may go on."""
        token: Cancellation | None = self
        while token is not None:
            if token._reason is not None:
                return copy(token._reason)  # each raiser gets its own traceback and notes
            token = token._parent
        return _overdue() if self.deadline is not None and self.remaining == 0 else None

    @property
    def cancelled(self) -> bool:
        """Whether the work must stop, for any reason."""
        return self.reason is not None

    @property
    def remaining(self) -> float | None:
        """The seconds left until the deadline, or None without one."""
        return None if self.deadline is None else max(0.0, self.deadline - self.clock.monotonic())

    def check(self) -> None:
        """Raise `reason` if there is one."""
        if (reason := self.reason) is not None:
            raise reason

    async def wait(self) -> None:
        """Return once the work must stop."""
        with suppress(RunweaveError), self.guard():
            await anyio.sleep_forever()

    def guard(self) -> "Guard":
        """Give a `with` block whose awaits this token interrupts.

        The block raises `reason` on entry or when interrupted. Cancellation of the surrounding
        task or scope passes through unchanged. Like any cancel scope, it must not span a `yield`
        of a generator.
        """
        return Guard(self)

    async def _stop_below(self) -> None:
        """Cancel the guarded work below this token, and return once it has all ended."""
        pause = 0.0
        while below := [guard for guard in self._guards.copy() if guard._token is not self]:
            for guard in below:
                guard._token.cancel()
            await anyio.sleep(pause)  # polling, since a signal would slow every guard
            pause = 0.001


def _deadline(timeout: float, clock: Clock) -> float:
    if timeout != timeout:
        raise InvalidInput("A timeout must be a number of seconds, not NaN.")
    return clock.monotonic() + timeout


def _overdue() -> DeadlineExceeded:
    return DeadlineExceeded("The deadline passed before the work ended. Allow a longer timeout.")


@cache
def _scope_class() -> type[anyio.CancelScope]:
    """Ask once which event loop library is running: asking is a third of a guard's cost."""
    return type(anyio.CancelScope())


class Guard:
    """Ties a token to a cancel scope in the current task."""

    __slots__ = ("_loop", "_scope", "_stop_timer", "_thread", "_token")

    def __init__(self, token: Cancellation) -> None:
        self._token = token
        self._scope = _scope_class()()
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._stop_timer: Callable[[], None] | None = None

    def __enter__(self) -> None:
        token = self._token
        above: Cancellation | None = token
        may_be_over = token.deadline is not None
        while above is not None:
            above._guards[self] = None
            if above._reason is not None:  # after registering, so a racing cancel is seen
                may_be_over = True
            above = above._parent
        if may_be_over and (reason := token.reason) is not None:
            self._unregister()
            raise reason
        if token.deadline is not None:
            self._stop_timer = token.clock.call_at(token.deadline, self._expire)
        self._scope.__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._unregister()
        if self._scope.__exit__(kind, error, traceback):
            raise self._token.reason or _overdue() from None

    def _unregister(self) -> None:
        above: Cancellation | None = self._token
        while above is not None:
            above._guards.pop(self, None)
            above = above._parent
        if self._stop_timer is not None:
            self._stop_timer()

    def _expire(self) -> None:
        self._token.cancel(self._token.reason or _overdue())

    def _interrupt(self) -> None:
        if threading.get_ident() == self._thread:
            self._scope.cancel()
        else:
            with suppress(RuntimeError):  # the loop has closed, and the work with it
                self._loop.call_soon_threadsafe(self._scope.cancel)
