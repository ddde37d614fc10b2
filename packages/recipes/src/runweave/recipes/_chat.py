"""A conversation in a stored session. Each message runs the reactors once."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from pydantic import BaseModel

from runweave.context import (
    Artifact,
    Context,
    PendingQuestion,
    ProgressEvent,
    Reactor,
    Runtime,
    RuntimeResources,
    SessionStore,
    TurnOutcome,
)
from runweave.core import Budget, EventStream, IdempotencyConflict, InvalidInput, Store
from runweave.core.extend import Send

from ._tool_use import ToolAnswer

Factory = Callable[[], RuntimeResources | Awaitable[RuntimeResources]]


class ChatMessage(BaseModel):
    """What the user said, linked `follows` their message before."""

    text: str


@dataclass(frozen=True, slots=True)
class ChatReply:
    """How a turn ended. `text` is None without a reply, as when it waits for `questions`."""

    text: str | None
    questions: list[Artifact[PendingQuestion]]
    outcome: TurnOutcome


class TurnOptions(TypedDict, total=False):
    answers: str
    """The id of a pending question, which makes the text its answer and not a new message."""
    message_id: str
    """Makes sending the same message again, after a crash or a timeout, resume its turn."""
    budget: Budget
    timeout: float
    request: Mapping[str, Any]
    policies: Iterable[object]


class ChatAssistant:
    """Gives each message to `reactors` as a `ChatMessage`, and replies with a `reply_type`'s text.

    `resources` may be a function, sync or async. What it builds lasts one turn, and is then closed.
    """

    def __init__(
        self,
        store: Store,
        reactors: Iterable[Reactor],
        *,
        resources: RuntimeResources | Factory = RuntimeResources,
        reply_type: type[BaseModel] = ToolAnswer,
    ) -> None:
        if "text" not in reply_type.model_fields:
            raise InvalidInput(f"{reply_type.__name__} cannot be a reply. Give it a `text` field.")
        self._sessions, self._reactors = SessionStore(store), list(reactors)
        self._resources, self._reply_type = resources, reply_type

    async def invoke(self, session_id: str, text: str, **options: Unpack[TurnOptions]) -> ChatReply:
        """Run one turn. Raises `SessionConflict` while the session is in another."""
        return await self._turn(session_id, text, dict(options), None)

    def stream(
        self, session_id: str, text: str, **options: Unpack[TurnOptions]
    ) -> EventStream[ProgressEvent]:
        """Do `invoke` as the runtime's events. The last has the kind and data key `reply`."""

        async def work(send: Send[ProgressEvent]) -> ProgressEvent:
            reply = await self._turn(session_id, text, dict(options), send)
            return ProgressEvent("reply", reply.text or "", {"reply": reply})

        return EventStream(work)

    async def _turn(
        self, session_id: str, text: str, options: dict[str, Any], send: Send[ProgressEvent] | None
    ) -> ChatReply:
        given = self._resources
        async with RuntimeResources.scope(given) if callable(given) else nullcontext(given) as held:
            session = await self._sessions.open(session_id, resources=held)
            context, message, id = session.context, None, options.pop("message_id", None)
            runtime = Runtime(context, self._reactors, session=session)
            before = {reply.id for reply in context.list_artifacts(self._reply_type)}
            if (question := options.pop("answers", None)) is not None:
                context.answer(question, text)
            else:
                message = _add(context, text, id)
            if send is None:
                await runtime.run(**options)
            else:
                async with runtime.stream(**options) as events:
                    async for event in events:
                        await send(event)
            assert runtime.outcome is not None
            reply = self._reply(context, message, before)
            return ChatReply(reply, context.pending_questions(), runtime.outcome)

    def _reply(self, context: Context, message: str | None, before: set[str]) -> str | None:
        """Find the reply that is linked to the message, or else a new one that is to no other."""
        for reply in reversed(context.list_artifacts(self._reply_type)):
            to = {a.id for a in context.related(reply, "answers") if a.is_a(ChatMessage)}
            if message in to or (reply.id not in before and not (message and to)):
                return str(reply.raw["text"])
        return None


def _add(context: Context, text: str, id: str | None) -> str:
    if not text.strip():
        raise InvalidInput("The message is empty. Send some text.")
    last, id = context.latest(ChatMessage), id and f"message:{id}"
    if id and (known := context.get(id, ChatMessage)) is not None:
        if known.data.text != text:
            raise IdempotencyConflict(f"The message {id!r} had another text. Use a new id.")
        return id
    message = context.create(ChatMessage(text=text), id or None)
    if last is not None:
        context.link(message, "follows", last)
    return message.id
