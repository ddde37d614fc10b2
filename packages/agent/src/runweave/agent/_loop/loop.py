"""The loop, which serves plain, streamed, synchronous and resumed runs alike.

Unless events are streamed, nothing is awaited between a response and its first call, or between the
last result and the next request. So each is stored in the commit that starts the next effect.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from runweave.core import (
    Event,
    IdempotencyConflict,
    InboxItem,
    JsonObject,
    ObservabilityError,
    Run,
    RunweaveError,
    Usage,
    Wait,
    Waiting,
)
from runweave.core.extend import Send, error_kind
from runweave.effect import withdraw
from runweave.effect.extend import abandon_reads
from runweave.model import (
    Model,
    ModelEvent,
    OutputError,
    PromptTooLong,
    Request,
    Response,
    TextDelta,
)
from runweave.tool import Tool

from .._errors import TurnLimitReached
from .._events import AgentEvent, AgentStarted, ModelStreamed, TurnStarted, UsageUpdated
from .._model_calls.call import Caller, ModelCall
from .._outcome import AgentOutcome, attach
from .._policies.policy import Policy, Settings, Turn, settings_for_turn, shortened_to_fit
from .._route import Route
from .._transcript.results import saying
from .._transcript.transcript import Transcript, call_name
from .answers import Answers, retry_text
from .calls import Calls, Toolbox
from .inputs import Continued
from .journal import record_failure
from .prompt import Prompt

T = TypeVar("T")

_NO_COST = Decimal(0)


class Definition(Protocol[T]):
    """What the loop reads of an `Agent`. It is read anew each turn, so a change takes effect."""

    name: str
    model: Model
    max_turns: int
    tools: tuple[Tool[Any] | Route, ...]
    settings: Settings
    policies: tuple[Policy, ...]
    _toolbox: Toolbox
    _answers: Answers[T]
    _excerpt: int


class Loop(Generic[T]):
    """Takes turns until the model gives a final answer. Holds the state of one invocation."""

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
        self._caller, self._prompt = Caller(run), Prompt(transcript)
        self._is_stored = run.store is not None
        self._live_turn: int | None = None  # the last turn whose response was no replay
        self._output: Any = None
        self._cost = _NO_COST
        self._charged = False  # whether a `UsageUpdated` for this turn is still to be sent
        self._held: list[AgentEvent[T]] | None = None  # the model's events, if they are held back
        self._has_settled = False  # whether the calls that earlier turns left waiting were tried
        self.may_go_on: Callable[[], Awaitable[bool]] | None = None
        """Asked before each new turn. It may add input, and a no ends the work with no answer."""

    async def work(self, started: Event | None, continued: Continued | None) -> None:
        """Run to a final answer. If an error stops it, `progress_of` works on that error."""
        transcript = self.transcript
        try:
            if self.send is not None:
                await self.send(AgentStarted(self.agent.name, self.run.id))
            if continued is not None or transcript.waiting:
                await self._catch_up(continued or Continued())
            self._take_up_stored_answer()
            while not transcript.completed:
                if transcript.response is None:
                    if transcript.waiting and not self._has_settled:
                        await self._settle_all()
                    if self.may_go_on is not None and not await self.may_go_on():
                        break
                turn = self._next_turn()
                if self.send is not None:
                    await self.send(TurnStarted(turn.number))
                if self.agent.policies or turn.tools is not self.toolbox.tools:
                    await self._prepare(turn)
                response = transcript.response or await self._ask(turn)
                self.run.meter.check()
                if calls := response.tool_calls:
                    await Calls(self, self.agent.policies, turn, response, calls).answer()
                    transcript.close()
                elif response.finish_reason == "pause_turn":
                    transcript.close()
                else:
                    await self._review_answer(turn, response)
        except BaseException as error:
            if continued is not None:  # sending again is all that it takes to go on
                await abandon_reads(self.run, f"turn-{transcript.turn + 1}")
            attach(error, self.outcome("stopped"))
            record_failure(self.run, started, error, self._totals())
            raise
        if started is not None:
            self._record("completed", self._totals(), started)

    def _take_up_stored_answer(self) -> None:
        transcript = self.transcript
        if transcript.completed and transcript.last is not None:
            self._output = self.agent._answers.read_accepted(transcript, transcript.last)
        else:
            self._require_states()
            if transcript.response is not None:
                self._reject_stored_answer(transcript.response)

    def _next_turn(self) -> Turn:
        agent, run, transcript = self.agent, self.run, self.transcript
        run.check()
        number = transcript.turn + 1
        if transcript.response is None and transcript.turns_used >= agent.max_turns:
            raise TurnLimitReached(
                f"The agent {agent.name!r} has no answer after {agent.max_turns} "
                "turns. Raise max_turns and run it again, or look in its transcript for a loop."
            )
        if run.recorder.on:
            run.recorder.record("runweave.agent/turn.started", {"turn": number})
        return self._turn(number)

    def _turn(self, number: int) -> Turn:
        agent, transcript = self.agent, self.transcript
        sent = self._prompt.catch_up(agent._excerpt)
        settings = agent.settings and settings_for_turn(agent.settings, transcript)
        return Turn(
            sent, agent.tools, settings, number, self.run, transcript, agent.max_turns, self
        )

    async def _catch_up(self, continued: Continued) -> None:
        """Run the calls that were waiting and now can, and then add any new input."""
        transcript, number = self.transcript, self.transcript.turn + 1
        if transcript.is_cut_short:
            return
        await abandon_reads(self.run, f"turn-{number}")
        if continued.input is not None and not transcript.completed:
            if transcript.response and transcript.is_awaited(number, transcript.open_calls):
                await self._retry_calls(number, transcript.response, transcript.open_calls)
            if not transcript.is_awaited(number, transcript.open_calls):
                await withdraw(self.run, f"turn-{number}")
            transcript.leave_turn()
        if transcript.response is None:
            await self._settle_all()
        if continued.input is not None:
            transcript.add_input(continued.input, continued.ids)

    async def _settle_all(self) -> None:
        self._has_settled = True
        for turn in list(self.transcript.waiting):
            await self._settle(turn)

    async def _settle(self, turn: int) -> None:
        transcript, step = self.transcript, self.transcript.closed[turn]
        numbers = list(transcript.waiting[turn])
        try:
            if transcript.is_awaited(turn, numbers):
                await self._retry_calls(turn, step.response, numbers)
                return
            for number in numbers:  # the run was cancelled while they waited
                call = step.response.tool_calls[number - 1]
                result = transcript.stand_in(turn, number, call, waits=False)
                transcript.set_result(turn, number, result, "tool")
                await withdraw(self.run, call_name(turn, number))
        finally:
            transcript.add_late_results(turn)

    async def _retry_calls(self, turn: int, response: Response, numbers: list[int]) -> None:
        """Run calls as far as they get. One that changed code cannot make goes on waiting."""
        self._require_states()
        with suppress(Waiting, IdempotencyConflict):
            await self._prepare(prepared := self._turn(turn))
            policies, calls = self.agent.policies, response.tool_calls
            await Calls(self, policies, prepared, response, calls, numbers).answer()

    def _reject_stored_answer(self, response: Response) -> None:
        """Close the turn of an unusable answer from before the restart, so as to ask again."""
        transcript = self.transcript
        if response.tool_calls or response.finish_reason == "pause_turn":
            return
        try:
            self.decode(response)
        except OutputError as error:
            transcript.close()
            transcript.write({"t": "rejected", "turn": transcript.turn, "text": retry_text(error)})

    async def _prepare(self, turn: Turn) -> None:
        """Let the policies change a turn, and offer the tools that it then has."""
        for policy in self.agent.policies:
            await policy.before_turn(turn)
        if turn.tools is not self.toolbox.tools and tuple(turn.tools) != self.toolbox.tools:
            self.toolbox = Toolbox(turn.tools)
            self._require_states()

    async def _ask(self, turn: Turn) -> Response:
        agent, transcript, prompt, number = self.agent, self.transcript, self._prompt, turn.number
        typed = agent._answers.kind
        hashed = prompt.hash(turn, self.toolbox, typed, agent.settings) if self._is_stored else ""
        watch = None if self.send is None else partial(self._forward, number)
        make = self._make_recorded if self.run.recorder.on else ModelCall.make
        is_new = self._live_turn == number - 1
        while True:
            request = prompt.request(turn, self.toolbox, typed)
            call = ModelCall(self._caller, agent.model, request, prompt.estimate, watch)
            self._charged = True
            self._held = [] if watch and any(each.holds_back for each in agent.policies) else None
            try:
                transcript.response = await make(call, f"turn-{number}", hashed, is_new)
                break
            except BaseException as error:
                if call.received is not None and (text := call.received.text):
                    transcript.write({"t": "interrupted", "turn": number, "text": text})
                if not (
                    isinstance(error, PromptTooLong)
                    and await shortened_to_fit(turn, agent.policies)
                ):
                    raise
            is_new = False
        if call.received is not None:
            self._live_turn = number
        if self.send is not None:
            await self.send(UsageUpdated(self.run.usage))
        return transcript.response

    async def _review_answer(self, turn: Turn, answer: Response) -> None:
        """Accept an answer, unless a policy or the check has something to tell the model."""
        for policy in self.agent.policies:
            if feedback := await policy.review(turn, answer):
                break
            if turn._instead is not None:
                answer = saying(turn._instead, answer)
        else:
            output = self.decode(answer)
            feedback = await self.agent._answers.objection(self.run, output)
        self.transcript.close()
        if feedback:
            self.transcript.write({"t": "feedback", "turn": turn.number, "text": feedback})
        else:
            self._output = output
            instead = {} if turn._instead is None else {"text": turn._instead}
            self.transcript.write({"t": "completed", "turn": turn.number, **instead})
            if instead and self._held is not None:
                self._held = [ModelStreamed(turn.number, TextDelta(0, answer.text))]
            if self._held and self.send is not None:
                await self.send(*self._held)

    def decode(self, answer: Response) -> T:
        return self.agent._answers.read(self.transcript, answer)

    async def complete(self, name: str, request: Request, model: Model | None) -> Response:
        """Make a policy's model call, which is not added to the transcript."""
        call = ModelCall(self._caller, model or self.agent.model, request)
        response = await self._make_recorded(call, name, "", False)
        self.run.meter.check()
        return response

    async def _make_recorded(
        self, call: ModelCall, name: str, request_hash: str, is_new: bool
    ) -> Response:
        record = self.run.recorder.record
        started = record("runweave.agent/model.started")
        try:
            response = await call.make(name, request_hash, is_new)
        except BaseException as error:
            with suppress(ObservabilityError):
                self._record("model.failed", {"error": error_kind(error)}, started)
            raise
        finally:
            if (usage := call.usage) is not None:
                self._cost += usage.cost
        replayed = None if call.received else {"replayed": True}
        record("runweave.agent/model.completed", replayed, cause=started)
        return response

    async def _forward(self, turn: int, batch: Sequence[ModelEvent]) -> None:
        assert self.send is not None
        events: list[AgentEvent[T]] = [ModelStreamed(turn, event) for event in batch]
        if self._held is not None:
            self._held += events
        elif self._charged:
            self._charged = False
            await self.send(UsageUpdated(self.run.usage), *events)
        else:
            await self.send(*events)

    def _require_states(self) -> None:
        for tool in self.toolbox.stateful:
            tool.check_state(self.run)
        if (check := self.agent._answers.check) is not None:
            check.check_state(self.run)

    def _record(self, name: str, data: JsonObject | None = None, cause: Any = None) -> Any:
        recorder = self.run.recorder
        return recorder.record(f"runweave.agent/{name}", data, cause=cause) if recorder.on else None

    def _counts(self) -> dict[str, Any]:
        transcript = self.transcript
        return {
            "turns": transcript.turn - transcript.input_turn + (transcript.response is not None),
            "tool_calls": transcript.count("tool"),
            "delegations": transcript.count("delegation"),
        }

    def _totals(self) -> JsonObject:
        return self._counts() | {"cost": format(self._cost, "f"), "usage": self.run.usage.to_json()}

    def outcome(
        self,
        status: str,
        usage: Usage | None = None,
        inbox: tuple[InboxItem, ...] = (),
        waits: tuple[Wait, ...] = (),
    ) -> AgentOutcome[T]:
        return AgentOutcome(
            id=self.run.execution.id,
            status=status,
            usage=usage or self.run.usage,
            inbox=inbox,
            waits=waits,
            _output=self._output,
            transcript=self.transcript.snapshot(),
            response=self.transcript.response or self.transcript.last,
            errors=tuple(self.errors),
            **self._counts(),
        )
