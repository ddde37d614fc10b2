"""`Conversation`: sends messages to an agent of a service, and follows its replies."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, get_args

from runweave.agent import Agent
from runweave.agent.extend import screen
from runweave.core import (
    Budget,
    Cancelled,
    IdempotencyConflict,
    InProgress,
    InvalidInput,
    NotFound,
    get_account,
)
from runweave.core.extend import idle_execution, label_execution, new_id, require_labels
from runweave.effect.extend import repeating_run

from .._handle import Handle
from .._jobs.submission import require_name
from .endings import hand_off
from .events import MessageReceived, ReplyEnded, entry_of, event_at, utc
from .feed import Events, Topic, deleted
from .history import Said, Snapshot, read_messages, take_snapshot
from .log import Change, Head, find_message, history_end, key_of, read_events
from .program import AgentProgram, end_if_deleted
from .queue import LABEL, start_next
from .state import Queued, State
from .tools import withdraw

WhenBusy = Literal["queue", "interrupt", "steer", "refuse"]
"""What becomes of a message that comes while a reply is under way."""
MAX_CHARACTERS = 32_000
"""The length of the longest message."""
MAX_QUEUED = 20
"""How many messages of one conversation may wait for a reply."""


class QueueFull(InProgress):
    """A conversation has as many messages waiting for a reply as it may."""


class Conversation:
    """One user's conversation with an agent. Make it with `Service.conversation`.

    It keeps no state, so any number of them, in any processes, may stand for the same one.
    """

    def __init__(
        self,
        program: AgentProgram,
        handle: Callable[[str], Handle[Any]],
        id: str,
        account: str | None,
        labels: Mapping[str, str] | None,
        budget: Budget | None,
    ) -> None:
        self.id = require_name(id, "A conversation's id")
        """The id that it was given, which counts only with its account and agent."""
        self.account = None if account is None else require_name(account, "An account's name")
        self.key = key_of(account, program.name, id)
        """Its id in the store. Its runs have this as the label `runweave.conversation`."""
        if LABEL in (labels := require_labels(labels)):
            raise InvalidInput(f"The label {LABEL!r} is runweave's own. Use another key.")
        if not isinstance(budget, Budget | None):
            raise InvalidInput("`budget` is a `Budget`, such as `Budget(tokens=20_000)`.")
        self._labels = labels
        self._program, self._handle, self._budget = program, handle, budget
        self._store = program.feed.store

    def __repr__(self) -> str:
        return f"<Conversation {self.id} with {self._program.name}>"

    @property
    def _topic(self) -> Topic:
        return self._program.feed.topic(self.key)

    async def send(
        self, text: str, *, id: str | None = None, when_busy: WhenBusy = "queue"
    ) -> MessageReceived:
        """Store a message. Once this returns it is answered, whatever becomes of this process.

        Sending an `id` again changes nothing, and raises `IdempotencyConflict` if the text differs.
        While a reply is under way, `queue` has the message wait for a reply of its own, `interrupt`
        stops that reply first, `steer` gives it the message at its next turn, and `refuse` raises
        `InProgress`. Raises `QueueFull` past `MAX_QUEUED`, and `InputRefused` if a policy does.
        A durable program's own code, outside its tools, must give an `id`.
        """
        repeating_run("send", id)
        id = new_id() if id is None else require_name(id, "A message's id")
        if when_busy not in get_args(WhenBusy):
            raise InvalidInput(f"`when_busy` is one of {', '.join(map(repr, get_args(WhenBusy)))}.")
        topic = self._topic
        _require_text(text)
        head = await topic.load()
        if head is not None and (known := await self._known(id, text)) is not None:
            return known
        screened = _require_text(await self._screen(text, head.state.agent if head else None))
        if head is not None and head.state.current is not None:
            await end_if_deleted(topic, head.state.current)

        async def add(change: Change) -> MessageReceived:
            if change.start == 0:
                await self._begin(change)
            has_changed = change.start != (head.chain.length if head else 0)
            if has_changed and (known := await self._known(id, text)) is not None:
                return known
            message = MessageReceived(id, screened, utc(change.now))
            return await self._add(change, message, screened != text, when_busy)

        first = None if head else Head.before(self.key, self._first_state())
        if (received := await topic.change(add, fresh=when_busy == "refuse", first=first)) is None:
            raise deleted()
        await self._wake_if_interrupted(topic)
        return received

    async def _wake_if_interrupted(self, topic: Topic) -> None:
        """Have a paused reply run, so that it finds that it must end."""
        current = topic.head.state.current if topic.head else None
        if current is not None and current.is_interrupted and current.is_paused:
            await self._handle(current.id)._retry()

    async def _known(self, id: str, text: str) -> MessageReceived | None:
        if (at := await find_message(self._store, self.key, id)) is None:
            return None
        for entry in await read_events(self._store, self.key, at, 1):
            if entry["text"] != text and not entry.get("rewritten"):
                raise IdempotencyConflict(
                    f"The message {id!r} had another text, which stands. Use a new id."
                )
            if isinstance(received := event_at(at, entry), MessageReceived):
                return received
        raise deleted()

    async def _screen(self, text: str, speaker: str | None) -> str:
        """Apply the policies of the first agent, and of one that was handed the conversation."""
        first = self._program.agent
        now = self._program.agents().get(speaker or "", first)
        others = [each for each in now.policies if not any(each is p for p in first.policies)]
        return await screen([*first.policies, *others], text)

    def _first_state(self) -> State:
        name, labels = self._program.name, self._labels
        return State(id=self.id, program=name, agent=name, account=self.account, labels=labels)

    async def _begin(self, change: Change) -> None:
        """Give it an `idle` run, so that it is listed, kept and erased as any other is."""
        store, key = self._store, self.key
        if self.account is not None:
            await get_account(store, self.account)
        await label_execution(store, key, None)  # which refuses one that was erased
        change.along += idle_execution(
            store,
            key,
            self._program.name,
            account=self.account,
            labels=self._labels | {LABEL: key},
            metadata={"conversation": self.id},
            clock=self._program.feed.clock,
        )

    async def _add(
        self, change: Change, received: MessageReceived, is_rewritten: bool, when_busy: WhenBusy
    ) -> MessageReceived:
        state = change.state
        if not self._labels.items() <= state.labels.items():
            raise InvalidInput(
                "The conversation was begun with other labels, and they never change. Give the "
                "same ones or none, or use another id."
            )
        if state.current is not None and when_busy == "refuse":
            raise InProgress("The agent is still replying. Send the message when it has ended.")
        if sum(each.is_message for each in state.queue) >= MAX_QUEUED:
            raise QueueFull(f"{MAX_QUEUED} messages are waiting for a reply. Send this one later.")
        at = change.add(received, {"rewritten": True} if is_rewritten else None)
        change.index_message(received.id, at)
        await change.remember(entry_of(received))
        if self._budget is not None:
            state.budget = self._budget.to_json()
        if state.current is not None and when_busy == "interrupt":
            state.current.is_interrupted = True
        kind = "queue" if when_busy == "refuse" else when_busy
        state.queue.append(Queued(kind=kind, at=at, id=received.id))
        await start_next(change)
        return replace(received, cursor=str(at + 1))

    async def reply(self, message: MessageReceived | str) -> Said:
        """Wait for the reply to a message or its id, through any handoffs. Raises what it raised.

        A reply whose status is `waiting` has left calls waiting, and may have no text.
        """
        id = message.id if isinstance(message, MessageReceived) else message
        async for event in self.events(after=(await self.message(id)).cursor):
            if isinstance(event, ReplyEnded) and id in event.answers:
                if event.status in ("failed", "cancelled"):
                    await self._handle(event.reply).result()
                if event.status != "handed_off":
                    return Said._of(event)
        raise Cancelled("The service was closed. The reply goes on wherever a worker is up.")

    def events(self, *, after: str | None = None, follow: bool = True) -> Events:
        """Follow the events from the start, or from after a cursor. It need not have begun.

        Without `follow`, it ends with the last that is stored.
        """
        return Events(self._topic, after, follow)

    async def message(self, id: str) -> MessageReceived:
        """Give a message by its id, with its cursor, or raise `NotFound`."""
        at = await find_message(self._store, self.key, id)
        for entry in [] if at is None else await read_events(self._store, self.key, at, 1):
            if isinstance(received := event_at(at or 0, entry), MessageReceived):
                return received
        raise NotFound(f"The conversation has no message {id!r}. Send it first.")

    async def history(self, *, last: int | None = None) -> list[Said]:
        """List the messages and the replies that have ended, or the `last` so many, oldest first.

        It is safe to show the user: no instructions, tool results or rejected answers are in it.
        """
        end = await history_end(self._store, self.key)
        return await read_messages(self._topic, end.length, _require_count(last))

    async def snapshot(self, *, last: int | None = None) -> Snapshot:
        """Give the history, what is under way, and the cursor from which to follow what comes."""
        return await take_snapshot(self._topic, _require_count(last))

    async def interrupt(self, reply: str | None = None) -> None:
        """Stop the reply that is under way, or with `reply`, only if it is that one.

        A model call is cut off. A tool call that has begun is left to end, and no other begins.
        """

        async def mark(change: Change) -> None:
            if (current := change.state.current) is not None and reply in (None, current.id):
                current.is_interrupted = True

        await (topic := self._topic).change(mark)
        await self._wake_if_interrupted(topic)

    async def withdraw(self, call: str, *, by: str | None = None) -> None:
        """Give up a waiting call, by its id. The model learns of that with the next message.

        Raises `Conflict` if it has been decided already, and `NotFound` if it does not wait.
        """
        await withdraw(self._topic, call, by)

    async def hand_off(self, to: Agent[Any] | str) -> None:
        """Have another of the service's agents give the replies that start from now on."""
        agents = self._program.agents()
        if (name := getattr(to, "name", to)) not in agents:
            known = ", ".join(map(repr, sorted(agents)))
            raise InvalidInput(f"{name!r} is not one of the service's agents, which are: {known}.")

        async def give(change: Change) -> bool:
            hand_off(change, str(name))
            return True

        if not await self._topic.change(give):
            raise NotFound("The conversation has not begun. Send a message first.")


def _require_text(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput("The message is empty, or is not text. Send some text.")
    if len(text) > MAX_CHARACTERS:
        raise InvalidInput(
            f"The message has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InvalidInput("The message has half of a character, as if it was cut. Send it whole.")
    return text


def _require_count(last: int | None) -> int | None:
    if last is not None and (type(last) is not int or last < 0):
        raise InvalidInput("`last` is a whole number, zero or more.")
    return last
