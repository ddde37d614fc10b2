"""Where a conversation stands. It is kept in a header, and names entries by their offsets."""

from typing import Literal

from pydantic import BaseModel, Field

from runweave.core import JsonObject


class Queued(BaseModel):
    """What no reply has taken up yet: a user's message, or the results of calls that waited."""

    kind: Literal["queue", "steer", "interrupt", "results", "withdrawn"]
    """The results of calls that were `withdrawn` get no reply of their own."""
    at: int
    id: str = ""

    @property
    def is_message(self) -> bool:
        return self.kind not in ("results", "withdrawn")


class Current(BaseModel):
    """The reply that is under way."""

    id: str
    at: int
    """The offset of its `ReplyStarted`."""
    attempt: int = 0
    """The latest attempt that has written. An earlier one can write no more."""
    is_interrupted: bool = False
    is_paused: bool = False


class WaitingCall(BaseModel):
    at: int
    """The offset of its `ToolCalled`."""
    approvals: dict[str, int] = Field(default_factory=dict)
    """By inbox item, the offset of each `ApprovalRequested` that has no decision."""
    reason: str | None = None
    """What else it waits for."""
    is_withdrawn: bool = False


class Unfinished(BaseModel):
    """A reply that is over, though its run has calls that wait."""

    usage: JsonObject
    """What its run had spent when that was last counted."""
    calls: dict[str, WaitingCall]


class State(BaseModel):
    id: str
    program: str
    agent: str
    """Who answers: the program's agent, until a handoff."""
    account: str | None
    labels: dict[str, str]
    budget: JsonObject | None = None
    queue: list[Queued] = Field(default_factory=list)
    current: Current | None = None
    unfinished: dict[str, Unfinished] = Field(default_factory=dict)
    context: int = 0
    """The offset in the history from which a model is sent it."""


class Brief(BaseModel):
    """What a reply is to do. It is stored with its `ReplyStarted`, and never changes."""

    reply: str
    agent: str
    answers: list[str]
    input: list[JsonObject]
    context: tuple[int, int]
    """The part of the history that comes before the input."""
    waiting: list[int]
    """The offset of the `ToolCalled` of each call that was waiting."""
    usage: JsonObject
    """What was spent on the calls whose results it brings."""
    handoffs: int
    """How many came in a row before it."""
