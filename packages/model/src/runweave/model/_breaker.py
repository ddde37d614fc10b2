"""The circuit breaker: closed, then open after failures, then half open for one probe.

Every change of state starts a new epoch. An attempt belongs to the epoch that admitted it, and its
result counts only while that epoch lasts.
"""

import math
import threading
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from runweave.core import Clock, InvalidInput, RunweaveError

from ._retry import client_status, kinds

State = Literal["closed", "open", "half_open"]
Verdict = Literal["success", "failure", "neither"]

# Any other 4xx is caused by the request. These come from the key, the account, the model or load.
_ROUTE_FAULTS = frozenset({401, 402, 403, 404, 408, 429})


@dataclass(frozen=True, slots=True)
class Breaker:
    """Skips a route for `cooldown` seconds after `threshold` failures in a row.

    `counts` lists the kinds of error that are failures. Cancellation never is one, nor is a 4xx
    caused by the request.
    """

    threshold: int = 5
    cooldown: float = 30.0
    _: KW_ONLY
    counts: Collection[str] = frozenset({"transport", "provider", "protocol", "stream_state"})

    def __post_init__(self) -> None:
        if type(self.threshold) is not int or self.threshold < 1:
            raise InvalidInput("A breaker's threshold must be a whole number, 1 or more.")
        if not isinstance(self.cooldown, int | float) or not 0 < self.cooldown < math.inf:
            raise InvalidInput("A breaker's cooldown must be a positive number of seconds.")
        object.__setattr__(self, "counts", kinds(self.counts, "counts"))


@dataclass(frozen=True, slots=True)
class RouteHealth:
    """A route at one moment. `failures` are consecutive, and `cooldown_left` is in seconds."""

    route: str
    provider: str
    model: str
    state: State
    failures: int
    cooldown_left: float


class Ticket(NamedTuple):
    epoch: int
    probe: bool


class Circuit:
    """One route's state, shared by callers on any thread. Without a breaker it stays closed."""

    def __init__(self, breaker: Breaker | None, clock: Clock) -> None:
        self.state: State = "closed"
        self.failures = 0
        self._breaker = breaker
        self._clock = clock
        self._epoch = 0
        self._open_until = 0.0
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: object) -> "Circuit":
        return self  # a copy of a router calls the same servers

    @property
    def cooldown_left(self) -> float:
        return max(0.0, self._open_until - self._clock.monotonic()) if self.state == "open" else 0

    def admit(self) -> Ticket | None:
        """Let an attempt begin, or give None if the route must be skipped."""
        with self._lock:
            if self.state == "closed":
                return Ticket(self._epoch, probe=False)
            if self.state == "half_open" or self.cooldown_left > 0:
                return None
            self._enter("half_open")
            return Ticket(self._epoch, probe=True)

    def judge(self, error: RunweaveError) -> Verdict:
        status = client_status(error)
        its_fault = status is None or status in _ROUTE_FAULTS or error.metadata.get("retry.lasting")
        excused = error.kind == "cancelled" or not its_fault
        counted = self._breaker is not None and error.kind in self._breaker.counts
        return "failure" if counted and not excused else "neither"

    def settle(self, ticket: Ticket, verdict: Verdict) -> None:
        with self._lock:
            if self._breaker is None or ticket.epoch != self._epoch:
                return
            if verdict == "success":
                self.failures = 0
                if ticket.probe:
                    self._enter("closed")
                return
            self.failures += verdict == "failure"
            if ticket.probe or self.failures >= self._breaker.threshold:
                self._open_until = self._clock.monotonic() + self._breaker.cooldown
                self._enter("open")

    def _enter(self, state: State) -> None:
        self.state = state
        self._epoch += 1
