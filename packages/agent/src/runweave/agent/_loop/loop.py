"""The loop, which serves plain, streamed, synchronous and resumed runs alike.

Unless a reader takes events, nothing is awaited from a response to its first call, or from the
last result to the next request. Each is therefore stored in the commit that starts what follows.
"""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from hashlib import blake2b
from typing import Any, Generic, Protocol, TypeVar, cast

from runweave.core import (
    InboxItem,
    JsonObject,
    ObservabilityError,
    Run,
    RunweaveError,
    Send,
    Usage,
    digest,
    dump_json,
    error_kind,
)
from runweave.model import (
    Message,
    Model,
    ModelEvent,
    OutputType,
    Request,
    Response,
    estimate_tokens,
)
from runweave.tool import Tool

from .._errors import TurnLimitReached
from .._events import AgentEvent, AgentStarted, ModelStreamed, TurnStarted, UsageUpdated
from .._model_calls.call import ModelCall
from .._outcome import AgentOutcome, attach
from .._policies.policy import Policy, Settings, Turn, settings_for_turn, with_met_choice
from .._route import Route
from .._transcript.results import excerpt
from .._transcript.transcript import Transcript
from .calls import Calls, Toolbox

T = TypeVar("T")


class Definition(Protocol[T]):
    """What the loop reads of an `Agent`. It is read anew each turn, so a change takes effect."""

    name: str
    model: Model
    max_turns: int
    tools: tuple[Tool[Any] | Route, ...]
    settings: Settings
    policies: tuple[Policy, ...]
    _toolbox: Toolbox
    _type: OutputType[T] | None
    _excerpt: int


class Loop(Generic[T]):
    """One invocation of an agent: all that changes while it runs."""

    def __init__(
        self,
        agent: Definition[T],
        run: Run,
        transcript: Transcript,
        send: Send[AgentEvent[T]] | None,
        children: bool,
    ) -> None:
        self.agent, self.run, self.transcript = agent, run, transcript
        self.send, self.children = send, children
        self.toolbox: Toolbox = agent._toolbox
        self.resumed = transcript.response is not None
        self.errors: list[RunweaveError] = []
        self.sent: list[Message] = []
        """The closed turns, as the model is shown them."""
        self._output: Any = None
        self._cost = Decimal(0)
        self._tokens = self._counted = 0  # the estimate for the first `_counted` of `sent`
        self._charged = False  # whether the reader has yet to hear of the turn's charge

    async def work(self) -> None:
        """Run to a final answer. What stops it sooner is raised with the progress attached."""
        started = self._record("started", {"agent": self.agent.name})
        try:
            await self._take_turns()
        except BaseException as error:
            attach(error, self.outcome("stopped"))
            with suppress(ObservabilityError):
                self._record("failed", self._totals() | {"error": error_kind(error)}, started)
            raise
        if started is not None:
            self._record("completed", self._totals(), started)

    async def _take_turns(self) -> None:
        transcript = self.transcript
        if self.send is not None:
            await self.send(AgentStarted(self.agent.name, self.run.id))
        if transcript.completed and transcript.last is not None:
            self._output = self.decode(transcript.last)
        else:
            self._require_states()
        while not transcript.completed:
            turn = await self._begin_turn()
            response = transcript.response or await self._ask(turn)
            self.run.meter.check()
            if calls := response.tool_calls:
                await Calls(
                    run=self.run,
                    turn=turn,
                    calls=calls,
                    cut_off=response.finish_reason == "length",
                    toolbox=self.toolbox,
                    transcript=transcript,
                    policies=self.agent.policies,
                    send=self.send,
                    children=self.children,
                    resumed=self.resumed,
                    errors=self.errors,
                ).answer()
                transcript.close()
            elif response.finish_reason == "pause_turn":
                transcript.close()
            else:
                await self._conclude(turn, response)

    async def _begin_turn(self) -> Turn:
        agent, transcript, sent = self.agent, self.transcript, self.sent
        self.run.check()
        if transcript.response is None and transcript.turn - transcript.asked_at >= agent.max_turns:
            raise TurnLimitReached(
                f"The agent {agent.name!r} has no answer after {agent.max_turns} turns. Raise "
                "max_turns and run it again, or look in its transcript for a loop."
            )
        sent += [excerpt(message, agent._excerpt) for message in transcript.messages[len(sent) :]]
        settings = settings_for_turn(agent.settings, transcript)
        needs = self.run, transcript, agent.max_turns, self.aside, self.decode
        turn = Turn(sent, agent.tools, settings, transcript.turn + 1, *needs)
        if self.run.recorder.on:
            self._record("turn.started", {"turn": turn.number})
        if self.send is not None:
            await self.send(TurnStarted(turn.number))
        for policy in agent.policies:
            await policy.before_turn(turn)
        if turn.tools is not self.toolbox.tools and tuple(turn.tools) != self.toolbox.tools:
            self.toolbox = Toolbox(turn.tools)
            self._require_states()
        return turn

    async def _ask(self, turn: Turn) -> Response:
        agent, transcript, typed = self.agent, self.transcript, self.agent._type
        output: Any = typed.schema if typed else "text"
        settings = with_met_choice(turn.settings, "auto")
        request = Request(turn.messages, tools=self.toolbox.specs, output=output, **settings)
        watch = None if self.send is None else partial(self._forward, turn.number)
        call = ModelCall(self.run, agent.model, request, partial(self._estimate, turn), watch)
        self._charged = True
        try:
            transcript.response = await self._make(call, f"turn-{turn.number}", self._stamp(turn))
        except BaseException:
            if call.received is not None and (text := call.received.text):
                transcript.write({"t": "interrupted", "turn": turn.number, "text": text})
            raise
        if self.send is not None:
            await self.send(UsageUpdated(self.run.usage))
        return transcript.response

    async def _conclude(self, turn: Turn, answer: Response) -> None:
        for policy in self.agent.policies:
            if feedback := await policy.review(turn, answer):
                ending = {"t": "feedback", "turn": turn.number, "text": feedback}
                break
        else:
            self._output = self.decode(answer)
            ending = {"t": "completed", "turn": turn.number}
        self.transcript.close()
        self.transcript.write(ending)

    def decode(self, answer: Response) -> T:
        if self.agent._type is not None:
            return self.agent._type.decode(answer)
        return cast(T, answer.text or answer.refusal or "")

    async def aside(self, name: str, request: Request, model: Model | None) -> Response:
        """Make a model call that is no part of the transcript."""
        call = ModelCall(self.run, model or self.agent.model, request)
        response = await self._make(call, name, "")
        self.run.meter.check()
        return response

    async def _make(self, call: ModelCall, name: str, stamp: str) -> Response:
        started = self._record("model.started")
        try:
            response = await call.make(name, stamp)
        except BaseException as error:
            with suppress(ObservabilityError):
                self._record("model.failed", {"error": error_kind(error)}, started)
            raise
        finally:
            if started is not None and call.usage is not None:
                self._cost += call.usage.cost
        if started is not None:
            self._record("model.completed", None if call.received else {"replayed": True}, started)
        return response

    async def _forward(self, turn: int, batch: Sequence[ModelEvent]) -> None:
        assert self.send is not None
        events: list[AgentEvent[T]] = [ModelStreamed(turn, event) for event in batch]
        if self._charged:
            self._charged = False
            events.insert(0, UsageUpdated(self.run.usage))
        await self.send(*events)

    def _estimate(self, turn: Turn) -> int:
        typed = self.agent._type
        fixed = self.toolbox.tokens + (estimate_tokens(typed.schema) if typed else 0)
        if turn.messages is not self.sent:
            return fixed + estimate_tokens(*turn.messages)
        self._tokens += estimate_tokens(*self.sent[self._counted :])
        self._counted = len(self.sent)
        return fixed + self._tokens

    def _stamp(self, turn: Turn) -> str:
        """Roll what this turn adds into the digest by which a replay notices changed code."""
        if self.run.store is None:
            return ""
        news = [m.to_json() for m in self.sent[self.transcript.stamped :] if m.role != "assistant"]
        parts = [self.transcript.stamp, self.toolbox.stamp, len(turn.messages), news]
        if not self.transcript.stamped and self.agent._type is not None:
            parts.append(digest(self.agent._type.schema.schema))
        written = with_met_choice(turn.settings, self.agent.settings.get("tool_choice"))
        text = dump_json(parts) + repr(sorted(written.items()))
        self.transcript.stamped = len(self.sent)
        self.transcript.stamp = blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()
        return self.transcript.stamp

    def _require_states(self) -> None:
        for tool in self.toolbox.tools:
            if isinstance(tool, Tool):
                tool.check_state(self.run)

    def _record(self, name: str, data: JsonObject | None = None, cause: Any = None) -> Any:
        recorder = self.run.recorder
        return recorder.record(f"runweave.agent/{name}", data, cause=cause) if recorder.on else None

    def _counts(self) -> dict[str, Any]:
        transcript = self.transcript
        return {
            "turns": transcript.turn - transcript.asked_at + (transcript.response is not None),
            "tool_calls": transcript.count("tool"),
            "delegations": transcript.count("delegation"),
        }

    def _totals(self) -> JsonObject:
        return self._counts() | {"cost": format(self._cost, "f"), "usage": self.run.usage.to_json()}

    def outcome(
        self, status: str, usage: Usage | None = None, inbox: tuple[InboxItem, ...] = ()
    ) -> AgentOutcome[T]:
        return AgentOutcome(
            id=self.run.execution.id,
            status=status,
            usage=usage or self.run.usage,
            inbox=inbox,
            _output=self._output,
            transcript=self.transcript.snapshot(),
            response=self.transcript.response or self.transcript.last,
            errors=tuple(self.errors),
            **self._counts(),
        )
