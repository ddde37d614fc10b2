"""Keeps what readers have been shown of a reply in step with its transcript."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial

from runweave.agent.extend import ReplyCall
from runweave.core import JsonObject, Run
from runweave.model import MalformedToolArguments

from .events import (
    ConversationEvent,
    ReplyPaused,
    TextAdded,
    TextDropped,
    ToolCalled,
    ToolReturned,
    event_at,
)
from .feed import Topic
from .log import Change, read_events
from .state import Current

_LONGEST_OUTPUT = 32_000
_BETWEEN_WRITES = 0.04
"""The seconds for which text gathers after each write. A reply's first text is written at once."""


class Shown:
    """The events of one reply so far, the last of which may not be stored yet."""

    def __init__(self, reply: str) -> None:
        self.reply = reply
        self.unsaved: list[ConversationEvent] = []
        self.parts: dict[int, str] = {}
        self.called: dict[str, int] = {}
        """By call, the offset of its `ToolCalled`, or -1 until that is written."""
        self.pause: str | None = None
        """Why it was last paused."""
        self._returned: set[str] = set()

    @classmethod
    async def read(cls, topic: Topic, current: Current, end: int) -> "Shown":
        shown, first = cls(current.id), current.at
        entries = await read_events(topic.feed.store, topic.key, first, end - first)
        for at, entry in enumerate(entries, first):
            if entry.get("reply") == current.id and (event := event_at(at, entry)):
                shown._note(event, at)
        return shown

    @property
    def text(self) -> str:
        return "\n\n".join(self.parts[part] for part in sorted(self.parts))

    def _note(self, event: ConversationEvent, at: int = -1) -> None:
        match event:
            case TextAdded(part=part, text=text):
                self.parts[part] = self.parts.get(part, "") + text
            case TextDropped(part=part):
                del self.parts[part]
            case ToolCalled(call=call):
                self.called[call] = at
            case ToolReturned(call=call):
                self._returned.add(call)
            case ReplyPaused(reason=reason):
                self.pause = reason

    def add(self, event: ConversationEvent) -> None:
        self._note(event)
        last = self.unsaved[-1] if self.unsaved else None
        if type(event) is TextAdded and type(last) is TextAdded and last.part == event.part:
            self.unsaved[-1] = TextAdded(self.reply, event.part, last.text + event.text)
        else:
            self.unsaved.append(event)

    def catch_up(self, texts: dict[int, str], calls: Iterable[ReplyCall]) -> None:
        """Add the events that lead from what was shown to what the transcript holds."""
        for part, text in list(self.parts.items()):
            if not texts.get(part, "").startswith(text):
                self.add(TextDropped(self.reply, part))
        calls = list(calls)
        for turn in sorted({*texts, *(call.turn for call in calls)}):
            if rest := texts.get(turn, "")[len(self.parts.get(turn, "")) :]:
                self.add(TextAdded(self.reply, turn, rest))
            of_turn = {call_id(self.reply, call): call for call in calls if call.turn == turn}
            for id, call in of_turn.items():
                if id not in self.called:
                    self.add(ToolCalled(self.reply, id, call.call.name, arguments_of(call)))
            for id, call in of_turn.items():
                if call.result is not None and id not in self._returned:
                    self.add(returned(self.reply, call))

    def write(self, change: Change, events: Iterable[ConversationEvent]) -> None:
        for event in events:
            at = change.add(event)
            if isinstance(event, ToolCalled):
                self.called[event.call] = at


def call_id(reply: str, call: ReplyCall) -> str:
    """Give a call's id, which is its address."""
    return f"{reply}/{call.name}"


def arguments_of(call: ReplyCall) -> JsonObject:
    try:
        return call.call.arguments
    except MalformedToolArguments:
        return {}


def returned(reply: str, call: ReplyCall) -> ToolReturned:
    assert call.result is not None
    id, result = call_id(reply, call), call.result
    text = result.text
    if len(text) > _LONGEST_OUTPUT:
        text = f"{text[:_LONGEST_OUTPUT]}\n[{len(text) - _LONGEST_OUTPUT:,} more characters]"
    return ToolReturned(reply, id, call.call.name, text, result.is_error)


def claim(change: Change, reply: str, attempt: int) -> Current | None:
    """Let an attempt write, unless its reply is over or a later attempt has written."""
    current = change.state.current
    if current is None or current.id != reply or current.attempt > attempt:
        return None
    current.attempt, current.is_paused = attempt, False
    return current


class Publisher:
    """Stores a working reply's events in a task of its own, so that the model waits for none."""

    def __init__(self, topic: Topic, run: Run, shown: Shown, attempt: int) -> None:
        self._topic, self._run, self._shown, self._attempt = topic, run, shown, attempt
        self._more, self._ending = asyncio.Event(), asyncio.Event()

    def soon(self) -> None:
        if self._shown.unsaved:
            self._more.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Write while the block runs. What is left over is for the change that ends the reply."""
        task = asyncio.create_task(self._keep_writing())
        try:
            try:
                yield
            except Exception:
                await self._end(task)
                raise
            await self._end(task)
        finally:
            if not task.cancel() and not task.cancelled():
                task.exception()  # which the error on its way makes needless to log

    async def _end(self, task: asyncio.Task[None]) -> None:
        self._ending.set()
        self._more.set()
        await task

    async def _keep_writing(self) -> None:
        shown = self._shown
        while await self._more.wait() and not self._ending.is_set():
            self._more.clear()
            events, shown.unsaved = shown.unsaved, []
            if any(isinstance(event, ToolCalled | ToolReturned) for event in events):
                await self._run.execution.flush()  # a crash must not take back what was shown
            await self._topic.change(partial(self._write, events), fresh=False)
            with suppress(TimeoutError):
                async with asyncio.timeout(_BETWEEN_WRITES):
                    await self._ending.wait()

    async def _write(self, events: list[ConversationEvent], change: Change) -> None:
        if claim(change, self._shown.reply, self._attempt):
            self._shown.write(change, events)
