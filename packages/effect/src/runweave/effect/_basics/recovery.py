"""Run policies for effects, and what a reconciler can say."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from runweave.core import InvalidInput
from runweave.core.extend import frozen

from .request import EffectCall, EffectRequest


@frozen
class Completed:
    """The effect happened, with this output."""

    output: Any = None


@frozen
class NotExecuted:
    """The effect did not happen, and may run."""


@frozen
class Unsure:
    """There is no telling, so the policy decides."""


Verdict = Completed | NotExecuted | Unsure
"""What a reconciler says of an interrupted attempt."""
Reconciler = Callable[[EffectCall], Awaitable[Verdict]]
"""Looks at the outside world to say what became of an interrupted attempt."""


@frozen(kw_only=True)
class Recovery:
    """A run policy for effects that started and recorded no result. By default a person decides."""

    retry_safe: bool = False
    """Rerun those that are `pure`, `read_only` or `idempotent_write`, under the same key."""
    retry_models: bool = False
    """Repeat model calls, accepting a second charge."""
    retry_steps: bool = False
    """Rerun workflow steps, which makes them at-least-once."""
    reconciler: Reconciler | None = None
    """Asked first, about any effect that has no reconciler of its own."""
    retry_failed: bool = False
    """Try again the calls whose failure the program had gone on from. A fallback may have acted."""
    patience: float = 10.0
    """The seconds for which a new write waits for other tasks to claim records like its own, and
    for which a call that needs a person waits for their calls to end."""

    def __post_init__(self) -> None:
        if not (isinstance(self.patience, int | float) and self.patience >= 0):
            raise InvalidInput("`patience` is a number of seconds, 0 or more.")


@frozen
class EffectGuard:
    """A run policy that sees each effect before it is approved or started, and may raise.

    `check` is a plain function of the request and its address. Replays pass unseen, and no child
    can lift a guard.
    """

    check: Callable[[EffectRequest, str], None]


@dataclass(slots=True)
class Recomputation:
    """A run policy for work that is done again when its inputs or code change, as a reactor's is.

    A write that such work has made is replayed if its arguments are equal. If they have changed,
    the call waits for a person to answer `same` or `new`, where it would otherwise conflict.
    """

    path: str
    """The `Run.path` of this piece of work."""
    earlier: Sequence[str] = ()
    """The paths of the work that it replaces, where it looks for writes that have no key."""
    reuse_replies: bool = False
    """Whether a model request that was answered before, under this setting, gets that reply."""
    used: dict[str, None] = field(default_factory=dict, init=False)
    """The ids of the effects that it has come to so far, whether made or replayed."""
