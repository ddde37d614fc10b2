"""Run policies for effects, and what a reconciler can say."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from runweave.core import HARMLESS

from ._effect import EffectCall, EffectRequest


@dataclass(frozen=True, slots=True)
class Completed:
    """The effect happened, with this output."""

    output: Any = None


@dataclass(frozen=True, slots=True)
class NotExecuted:
    """The effect did not happen, and may run."""


@dataclass(frozen=True, slots=True)
class Unsure:
    """There is no telling, so the policy decides."""


Verdict = Completed | NotExecuted | Unsure
"""What a reconciler says of an interrupted attempt."""
Reconciler = Callable[[EffectCall], Awaitable[Verdict]]
"""Looks at the outside world to say what became of an interrupted attempt."""


@dataclass(frozen=True, slots=True, kw_only=True)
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

    def _retries(self, request: EffectRequest) -> bool:
        """Say whether an interrupted attempt at this request may simply be made again."""
        if request.kind == "model":
            return self.retry_models
        if request.kind == "step":
            return self.retry_steps
        effect = request.capability.effect
        return self.retry_safe and (effect in HARMLESS or effect == "idempotent_write")


@dataclass(frozen=True, slots=True)
class EffectGuard:
    """A run policy that sees each effect before it is approved or started, and may raise.

    `check` is a plain function of the request and its address. Replays pass unseen, and no child
    can lift a guard.
    """

    check: Callable[[EffectRequest, str], None]
