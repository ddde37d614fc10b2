"""How an agent's run ended, or how far it came."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from runweave.core import InvalidInput, Outcome, RunweaveError
from runweave.model import Message, Response

T_co = TypeVar("T_co", covariant=True)

_PROGRESS = "_runweave_progress"


@dataclass(frozen=True, kw_only=True)
class AgentOutcome(Outcome[T_co]):
    """An outcome with its conversation. The counts are those since the last input."""

    transcript: tuple[Message, ...] = field(repr=False)
    """All that was said. However the run ended, every call in it has a result."""
    response: Response | None = field(repr=False)
    """The model's last whole response."""
    turns: int
    tool_calls: int
    delegations: int
    errors: tuple[RunweaveError, ...] = field(default=(), repr=False)
    """The failed calls of this invocation. A tool's own exception is the `__cause__` of each."""

    @property
    def output(self) -> T_co:
        """The final answer. Without one this raises: `Waiting` if the run waits."""
        if self.status == "stopped":
            raise InvalidInput("The agent stopped before its answer. Read `transcript` instead.")
        return super().output


def progress_of(error: BaseException) -> AgentOutcome[Any] | None:
    """Give the transcript, counts and usage of the agent that an error stopped, if it began.

    Its status is `stopped`. Of nested agents, it is the outermost that the error has left.
    """
    return getattr(error, _PROGRESS, None)


def attach(error: BaseException, progress: AgentOutcome[Any]) -> None:
    vars(error)[_PROGRESS] = progress
