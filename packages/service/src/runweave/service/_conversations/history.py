"""A conversation as its user may see it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from runweave.core import JsonObject, Store, Usage
from runweave.core.extend import parsing

from .events import (
    ApprovalRequested,
    MessageReceived,
    ReplyEnded,
    ReplyStarted,
    ReplyStatus,
    ToolCalled,
    event_at,
)
from .feed import Topic
from .log import history_end, read_history
from .shown import Shown


@dataclass(frozen=True, slots=True)
class Said:
    """One message of a user, or one reply. The fields from `agent` on are those of a reply."""

    id: str
    role: Literal["user", "assistant"]
    text: str
    time: datetime
    agent: str | None = None
    answers: tuple[str, ...] = ()
    """The ids of the messages that it answers. It has none if it tells how a waiting call ended."""
    status: ReplyStatus | None = None
    usage: Usage | None = None

    @classmethod
    def _of(cls, event: MessageReceived | ReplyEnded) -> Self:
        if isinstance(event, MessageReceived):
            return cls(event.id, "user", event.text, event.time)
        about = event.agent, event.answers, event.status, event.usage
        return cls(event.reply, "assistant", event.text, event.time, *about)

    def to_json(self) -> JsonObject:
        """Give its fields as JSON, leaving out those that a user's message does not have."""
        data = {"id": self.id, "role": self.role, "text": self.text, "time": self.time.isoformat()}
        if self.usage is None:
            return data
        about = {"agent": self.agent, "answers": list(self.answers), "status": self.status}
        return data | about | {"usage": self.usage.to_json()}


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A conversation at one moment, from which a page can be drawn and then kept up to date."""

    messages: tuple[Said, ...] = ()
    """As `Conversation.history`."""
    cursor: str = "0"
    """The events after this one are all that came later."""
    agent: str | None = None
    """Who answers, or None if there is no such conversation yet."""
    replying: ReplyStarted | None = None
    """The reply that is under way."""
    parts: tuple[tuple[int, str], ...] = ()
    """The number and text of each part that it has so far."""
    waiting: tuple[ToolCalled, ...] = ()
    """The calls that earlier replies have left waiting."""
    approvals: tuple[ApprovalRequested, ...] = ()
    """The approvals that those wait for."""
    paused: str | None = None
    """Why the reply that is under way cannot go on, as in `ReplyPaused`."""


async def read_messages(topic: Topic, end: int, last: int | None) -> list[Said]:
    return await read_said(topic.feed.store, topic.key, end, last)


async def read_said(store: Store, key: str, end: int, last: int | None) -> list[Said]:
    start = 0 if last is None else max(0, end - last)
    entries = await read_history(store, key, start, end)
    with parsing("The conversation"):
        events = [event_at(0, entry) for entry in entries]
    return [Said._of(each) for each in events if isinstance(each, MessageReceived | ReplyEnded)]


async def take_snapshot(topic: Topic, last: int | None) -> Snapshot:
    store, end = topic.feed.store, -1
    while end != (end := (await history_end(store, topic.key)).length):
        head = await topic.load()  # so it is of a moment when the history had that length
    if head is None:
        return Snapshot()
    state, length = head.state, head.chain.length
    started = state.current and await topic.event(state.current.at)
    shown = await Shown.read(topic, state.current, length) if state.current else Shown("")
    calls = [call for each in state.unfinished.values() for call in each.calls.values()]
    events = [await topic.event(at) for call in calls for at in (call.at, *call.approvals.values())]
    return Snapshot(
        tuple(await read_messages(topic, end, last)),
        str(length),
        state.agent,
        started if isinstance(started, ReplyStarted) else None,
        tuple(sorted(shown.parts.items())),
        tuple(each for each in events if isinstance(each, ToolCalled)),
        tuple(each for each in events if isinstance(each, ApprovalRequested)),
        shown.pause if state.current and state.current.is_paused else None,
    )
