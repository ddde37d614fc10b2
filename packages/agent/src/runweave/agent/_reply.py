"""`Reply`: an agent's work on one input of a conversation that its caller keeps."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from runweave.core import Event, JsonObject, Run, Store
from runweave.core.extend import Send
from runweave.model import Message, ToolCall, ToolResult

from ._agent import Agent
from ._events import AgentEvent
from ._loop.inputs import Continued, Inputs
from ._loop.loop import Loop
from ._policies.history import outlasts_its_run, summarised
from ._policies.policy import Policy
from ._transcript.notices import dump_message, load_message
from ._transcript.transcript import Step, Transcript, call_name, load_transcript


@dataclass(frozen=True, slots=True)
class ReplyCall:
    """A call that the model has asked for."""

    name: str
    """Its address in the run, as in `turn-1/call-2`."""
    turn: int
    call: ToolCall
    result: ToolResult | None


class Reply:
    """The transcript of one reply. Messages go in and out as JSON, for the caller to store."""

    def __init__(
        self, transcript: Transcript, earlier: int, notes: JsonObject, started: Event | None = None
    ) -> None:
        self._transcript, self._earlier, self._earlier_notes = transcript, earlier, notes
        self._started = started

    @classmethod
    async def open(
        cls, agent: Agent[Any], run: Run, input: list[JsonObject], earlier: Sequence[JsonObject]
    ) -> Self:
        """Start or resume it in a run of its own.

        `earlier` has the `memory` of the replies before it, and must be the same each time.
        """
        messages = [load_message(message) for each in earlier for message in each["messages"]]
        notes = {key: value for each in earlier for key, value in each.get("notes", {}).items()}
        inputs = Inputs(input, [], "resume", earlier=messages, keeps_steps=True)
        started, transcript, _ = await agent._open(run, inputs)
        transcript.notes = notes | transcript.notes
        return cls(transcript, len(messages), notes, started)

    @classmethod
    async def read(cls, store: Store, id: str) -> Self:
        """Read a stored one, with no earlier messages. Raises `NotFound` if it has not begun."""
        return cls(await load_transcript(store, id), 0, {})

    @staticmethod
    def memory_of(input: list[JsonObject]) -> JsonObject:
        """Give the `memory` of a reply that never began."""
        return {"messages": input}

    @staticmethod
    def is_held_back(agent: Agent[Any]) -> bool:
        """Say whether a user may see only those of an agent's responses that pass review."""
        return agent._answers.check is not None or any(
            type(each).review is not Policy.review if each.holds_back is None else each.holds_back
            for each in agent.policies
        )

    async def work(
        self,
        agent: Agent[Any],
        run: Run,
        send: Send[AgentEvent[Any]] | None,
        may_go_on: Callable[[], Awaitable[bool]],
    ) -> None:
        """Take turns until there is an answer, or `may_go_on` says no before a new one."""
        loop = Loop(agent, run, self._transcript, send, False)
        loop.may_go_on = may_go_on
        await loop.work(self._started, Continued())

    def add(self, text: str, id: str) -> None:
        """Add a user's message between two turns, unless it has the one with that id."""
        if id not in self._transcript.inputs:
            self._transcript.add_input([Message.user(text).to_json()], [id])

    @property
    def added(self) -> list[str]:
        """The ids of the messages that it was given by `add`."""
        return list(self._transcript.inputs)

    @property
    def is_answered(self) -> bool:
        """Whether it has an answer that was accepted."""
        return self._transcript.completed

    @property
    def is_between_turns(self) -> bool:
        """Whether it has no response to act on, and so no call under way."""
        return self._transcript.response is None

    @property
    def has_waiting_calls(self) -> bool:
        """Whether its last response has calls that wait."""
        transcript = self._transcript
        return transcript.is_awaited(transcript.turn + 1, transcript.open_calls)

    def texts(self, *, held_back: bool, cut: bool = False) -> dict[int, str]:
        """Give by turn the text that a user may see. With `cut`, that of an unfinished one too."""
        transcript = self._transcript
        said = {
            turn: step.response.text or step.response.refusal or ""
            for turn, step in self._steps().items()
            if not transcript.was_rejected(turn)
        }
        if held_back:
            return {transcript.turn: said[transcript.turn]} if transcript.completed else {}
        if cut and transcript.response is None:
            said[transcript.turn + 1] = transcript.cut_text
        return said

    def calls(self) -> list[ReplyCall]:
        """List every call so far, in order."""
        return [
            ReplyCall(call_name(turn, n), turn, call, step.results.get(n, (None,))[0])
            for turn, step in self._steps().items()
            for n, call in enumerate(step.response.tool_calls, 1)
        ]

    def give_up_calls(self) -> None:
        """Give each call with no result one that says whether it may have run."""
        transcript = self._transcript
        for number in transcript.open_calls:
            assert transcript.response is not None
            turn, call = transcript.turn + 1, transcript.response.tool_calls[number - 1]
            result = transcript.stand_in(turn, number, call, waits=False)
            transcript.set_result(turn, number, result, "tool")

    def late_results(
        self, calls: Sequence[ReplyCall], mark: str, *, tell: bool
    ) -> list[JsonObject]:
        """Give the messages that bring these calls' results to a later reply.

        They are of one turn. `mark` is a few letters or digits that differ each time.
        """
        numbers = [int(call.name.rpartition("-")[2]) for call in calls]
        return [
            *map(dump_message, self._steps()[calls[0].turn].late_results(numbers, mark, tell=tell))
        ]

    def memory(self) -> tuple[JsonObject, bool]:
        """Give the messages and notes for later replies, and whether they replace all earlier ones.

        They do once those have been summarised.
        """
        transcript = self._transcript
        every = transcript.snapshot()[len(transcript.start["instructions"]) :]
        short = summarised(every, transcript.notes) if self._earlier else None
        known = {} if short else self._earlier_notes
        notes = {
            key: value
            for key, value in transcript.notes.items()
            if outlasts_its_run(key) and (key, value) not in known.items()
        }
        messages = [*map(dump_message, short or every[self._earlier :])]
        return {"messages": messages, "notes": notes}, short is not None

    def _steps(self) -> dict[int, Step]:
        transcript = self._transcript
        if transcript.response is None:
            return transcript.closed
        last = Step(transcript.response, transcript.results)
        return transcript.closed | {transcript.turn + 1: last}
