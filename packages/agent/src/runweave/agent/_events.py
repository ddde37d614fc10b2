"""The events of a streamed run."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from runweave.core import Usage
from runweave.core.extend import RunId, frozen
from runweave.model import ModelEvent, TextDelta, ToolCall

from ._outcome import AgentOutcome

T_co = TypeVar("T_co", covariant=True)

CallKind = Literal["tool", "delegation"]


@frozen
class AgentStarted:
    """The first event."""

    agent: str
    run_id: RunId


@frozen
class TurnStarted:
    """A turn has begun, or has resumed after a restart. The first is 1."""

    turn: int


@dataclass(slots=True)  # not frozen, which would triple the cost of one for every token
class ModelStreamed:
    """One event of the model's own stream."""

    turn: int
    event: ModelEvent

    @property
    def text(self) -> str:
        """The text that this event adds. It is empty for all but a `TextDelta`."""
        return self.event.text if type(self.event) is TextDelta else ""


@frozen
class CallStarted:
    """A call is about to be checked and run."""

    turn: int
    call: ToolCall
    kind: CallKind


@frozen
class CallCompleted:
    """A call has finished, and its result is stored."""

    turn: int
    call_id: str
    name: str
    kind: CallKind
    success: bool


@frozen
class UsageUpdated:
    """What the whole run tree has spent."""

    usage: Usage


@frozen
class ChildEvent:
    """An event of the agent behind a route, given only with `children=True`."""

    route: str
    run_id: RunId
    event: "AgentEvent[object]"


@frozen
class AgentEnded(Generic[T_co]):
    """The last event. The outcome's status is `completed` or `waiting`."""

    outcome: AgentOutcome[T_co]


AgentEvent: TypeAlias = (
    AgentStarted
    | TurnStarted
    | ModelStreamed
    | CallStarted
    | CallCompleted
    | UsageUpdated
    | ChildEvent
    | AgentEnded[T_co]
)
"""Any event of an agent's stream."""
