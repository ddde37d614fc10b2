"""Starts, resumes or continues the conversation that is stored at a run's address."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from typing import Any, Literal, TypeAlias

from runweave.core import IdempotencyConflict, InvalidInput, JsonObject, Run
from runweave.core.extend import Checkpoint
from runweave.effect import find_effect, is_found_by_content, withdraw
from runweave.model import Message, ModelInfo, Part
from runweave.tool import HostFunction

from .._policies.builtin import AllowChanges
from .._policies.policy import Policy
from .._transcript.transcript import KIND, VERSION, Transcript

Input: TypeAlias = str | Part | Message | Sequence[str | Part] | Sequence[Message]
IfExists = Literal["resume", "continue", "fail"]
Instruction: TypeAlias = str | Callable[..., str | Awaitable[str | None] | None]


@dataclass(frozen=True, slots=True)
class Inputs:
    """The input and history of one invocation, as JSON."""

    input: list[JsonObject]
    history: list[JsonObject]
    if_exists: IfExists

    @classmethod
    def of(
        cls,
        instructions: Sequence[Instruction],
        input: Input,
        history: Sequence[Message],
        if_exists: IfExists,
    ) -> "Inputs":
        if if_exists not in ("resume", "continue", "fail"):
            raise InvalidInput(f"if_exists is 'resume', 'continue' or 'fail', not {if_exists!r}.")
        history = tuple(history or ())
        if not all(isinstance(message, Message) for message in history):
            raise InvalidInput("history is a list of messages, such as an outcome's transcript.")
        items: list[Any] = list(input) if isinstance(input, list | tuple) else [input]
        if not items or not all(isinstance(item, Message) for item in items):
            items = [Message.user(*items)]
        earlier = dropwhile(lambda m: m.role == "system" and instructions, history)
        return cls([m.to_json() for m in items], [m.to_json() for m in earlier], if_exists)

    async def open(
        self, run: Run, name: str, model: ModelInfo, instructions: Sequence[str | HostFunction]
    ) -> Transcript:
        if (misplaced := run.policy(Policy)) is not None:
            raise InvalidInput(
                f"{type(misplaced).__name__} is a policy of an agent, and would do nothing among "
                "those of a run. Pass it in Agent(..., policies=[...])."
            )
        fresh = self.if_exists == "fail"
        checkpoint = await Checkpoint.open(run, kind=KIND, version=VERSION, fresh=fresh)
        transcript = Transcript(checkpoint)
        start: JsonObject = {
            "agent": name,
            "model": str(model),
            "history": self.history,
            "input": self.input,
        }
        if checkpoint.revision:
            await transcript.load(partial(find_effect, run))
            start = await self._changes(run, transcript, start)
        if not transcript.completed:
            texts = [text for each in instructions if (text := await _text_of(each, run))]
            if texts != transcript.start.get("instructions"):
                start["instructions"] = texts
        if start:
            transcript.write({"t": "start", **start})
            transcript.begin()
        return transcript

    async def _changes(self, run: Run, transcript: Transcript, start: JsonObject) -> JsonObject:
        """Add any new input, and return what changed since the start. Raise if it may not."""
        stored = transcript.start | {"input": transcript.input}
        changes = {key: value for key, value in start.items() if stored.get(key) != value}
        adds_input = self.if_exists == "continue" and (transcript.completed or "input" in changes)
        if self.if_exists == "continue":
            changes = {k: v for k, v in changes.items() if k not in ("input", "history")}
        if is_found_by_content(run):  # if these differ, a person has said that it is the same work
            changes = {k: v for k, v in changes.items() if k not in ("agent", "input", "history")}
        refused = changes.keys()
        if refused and (
            run.policy(AllowChanges) is None or ("input" in refused and transcript.input_turn)
        ):
            what = min(refused)
            was = (
                f" ({stored.get(what)!r}, not {start[what]!r})"
                if what in ("agent", "model")
                else ""
            )
            way = (
                "pass if_exists='continue'" if what == "input" else "add the policy AllowChanges()"
            )
            raise IdempotencyConflict(
                f"{run.address!r} was started with another {what}{was}. Restore it, use another "
                f"id, or {way}."
            )
        if adds_input:
            if not transcript.completed:
                await withdraw(run, f"turn-{transcript.turn + 1}")
            transcript.add_input(self.input)
        return {} if transcript.completed else changes


async def _text_of(instruction: str | HostFunction, run: Run) -> str | None:
    if isinstance(instruction, str):
        return instruction
    text = await instruction.call(run)
    if not isinstance(text, str | None):
        raise InvalidInput(f"{instruction.name} returned a {type(text).__name__}. Return text.")
    return text
