"""The built-in policies for calls, answers, delegations and resuming."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from runweave.core import RunweaveError
from runweave.model import OutputError, Response, ToolCall
from runweave.tool import RUN_ENDING, ToolError

from .._errors import PolicyDenied
from .._route import Delegation
from .policy import Policy, Proceed, Turn, require_count


@dataclass(frozen=True)
class FailFast(Policy):
    """Raises a call's `ToolError` instead of showing it to the model."""

    async def on_error(self, turn: Turn, call: ToolCall, error: RunweaveError) -> None:
        if isinstance(error, ToolError):
            raise error


@dataclass(frozen=True)
class Concurrency(Policy):
    """Runs at most `limit` calls at once. Without this policy the limit is 8."""

    limit: int

    def __post_init__(self) -> None:
        require_count("Concurrency", self.limit)

    async def before_turn(self, turn: Turn) -> None:
        turn.concurrency = self.limit


@dataclass(frozen=True)
class Excerpt(Policy):
    """Shows the model at most `characters` of each result. The full result is stored."""

    characters: int = 100_000

    def __post_init__(self) -> None:
        require_count("Excerpt", self.characters)


@dataclass(frozen=True)
class Reask(Policy):
    """Tells the model why its answer is blank or not of the output type, up to `limit` times."""

    limit: int = 1
    holds_back = False

    def __post_init__(self) -> None:
        require_count("Reask", self.limit, 0)

    async def review(self, turn: Turn, answer: Response) -> str | None:
        try:
            turn._decode(answer)
        except OutputError as error:
            key = f"runweave.reasked.{turn._transcript.input_turn}"
            if error.reason != "refusal" and (asked := turn.notes.get(key, 0)) < self.limit:
                turn.note(key, asked + 1)
                return error.feedback
        return None


@dataclass(frozen=True, slots=True)
class AllowChanges:
    """A run policy that lets agents resume with another name, model or input, as a fork may."""


@dataclass(frozen=True, slots=True)
class MaxDepth:
    """A run policy for how deep delegations may nest. Only the root's can be above 8."""

    limit: int = 8

    def __post_init__(self) -> None:
        require_count("MaxDepth", self.limit, 0)


@dataclass(frozen=True)
class Permit(Policy):
    """Asks `decide` about each delegation: True allows it, and False or a reason denies it."""

    decide: Callable[[Delegation], Awaitable[bool | str]]

    async def delegate(self, delegation: Delegation, proceed: Proceed) -> Any:
        name, record = delegation.route.name, delegation.run.recorder.record
        try:
            verdict = await self.decide(delegation)
        except Exception as error:
            record("runweave.gateway/policy.failed", {"route": name})
            if isinstance(error, RUN_ENDING):
                raise
            raise PolicyDenied(f"The policy for {name!r} failed, so it denies. Mend it.") from error
        if verdict is not True:
            record("runweave.gateway/policy.denied", {"route": name})
            raise PolicyDenied(
                f"A policy denied the route {name!r}: {verdict or 'no reason given'}"
            )
        record("runweave.gateway/policy.allowed", {"route": name})
        return await proceed(delegation.input)
