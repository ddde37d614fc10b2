"""The outcome of an agent's run, or its progress if an error stopped it."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from runweave.core import InvalidInput, Outcome, RunweaveError
from runweave.model import Message, Response

T_co = TypeVar("T_co", covariant=True)

_PROGRESS = "_runweave_progress"


@dataclass(frozen=True, kw_only=True, repr=False)
class AgentOutcome(Outcome[T_co]):
    """An outcome with its conversation. The counts are those since the last input."""

    transcript: tuple[Message, ...] = field(repr=False)
    """Every message. However the run ended, each tool call in it has a result."""
    response: Response | None = field(repr=False)
    """The model's last whole response."""
    turns: int
    tool_calls: int
    delegations: int
    errors: tuple[RunweaveError, ...] = field(default=(), repr=False)
    """The failed calls of this invocation. A tool's own exception is the `__cause__` of each."""

    def __repr__(self) -> str:
        if self.status == "completed":
            state = f"completed: {self._output!r}"
        elif self.status == "waiting":
            state = f"waiting for {', '.join(f'{i.kind} at {i.address}' for i in self.inbox)}"
        else:
            state = self.status
        counts = f"turns={self.turns}, tool_calls={self.tool_calls}, tokens={self.usage.tokens}"
        return f"<AgentOutcome {self.id} {state} ({counts})>"

    @property
    def output(self) -> T_co:
        """The final answer. Without one this raises: `Waiting` if the run waits."""
        if self.status == "stopped":
            raise InvalidInput("The agent stopped before its answer. Read `transcript` instead.")
        return super().output


def progress_of(error: BaseException) -> AgentOutcome[Any] | None:
    """Return the transcript, counts and usage of the agent that `error` stopped, or None.

    Its status is `stopped`. With nested agents, it is the outermost one that raised the error.
    """
    return getattr(error, _PROGRESS, None)


def attach(error: BaseException, progress: AgentOutcome[Any]) -> None:
    vars(error)[_PROGRESS] = progress
