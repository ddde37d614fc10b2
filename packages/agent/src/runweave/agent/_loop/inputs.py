"""Starts, resumes or continues the conversation that is stored at a run's address."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from runweave.core import IdempotencyConflict, InvalidInput, JsonObject, Run
from runweave.core.extend import Checkpoint
from runweave.effect.extend import Unfinished, effect_finder, is_found_by_content
from runweave.model import Message, ModelInfo, Part, Text
from runweave.tool.extend import HostFunction

from .._policies.options import AllowChanges
from .._policies.policy import Policy, Screened, guards_in, screen
from .._transcript.transcript import KIND, VERSION, Transcript

Input: TypeAlias = str | Part | Message | Sequence[str | Part] | Sequence[Message]
IfExists = Literal["resume", "continue", "fail"]
Instruction: TypeAlias = str | Callable[..., str | Awaitable[str | None] | None]


@dataclass(slots=True, eq=False, repr=False)
class Continued:
    """A stored conversation goes on, with a new input or else from where it stopped."""

    input: list[JsonObject] | None = None
    ids: tuple[str, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class Inputs:
    """The input and history of one invocation, as JSON."""

    input: list[JsonObject]
    history: list[JsonObject]
    if_exists: IfExists
    message_id: str | None = None
    earlier: Sequence[Message] = ()
    """Messages from before the input that the caller keeps, so they are not stored."""
    is_screened: bool = False
    keeps_steps: bool = False
    """Whether the caller will read the response and results of each turn."""

    @classmethod
    def of(
        cls,
        has_instructions: bool,
        input: Input,
        history: Sequence[Message],
        if_exists: IfExists,
        message_id: str | None = None,
    ) -> "Inputs":
        if message_id is not None and not (isinstance(message_id, str) and if_exists == "continue"):
            raise InvalidInput("`message_id` is text, and goes with if_exists='continue'.")
        if if_exists not in ("resume", "continue", "fail"):
            raise InvalidInput(f"if_exists is 'resume', 'continue' or 'fail', not {if_exists!r}.")
        before: list[JsonObject] = []
        for message in history or ():
            if not isinstance(message, Message):
                raise InvalidInput(
                    "history is a list of messages, such as an outcome's transcript."
                )
            if before or message.role != "system" or not has_instructions:
                before.append(message.to_json())
        if is_screened := isinstance(input, Screened):
            input = str(input)
        elif isinstance(input, list) and all(isinstance(each, Screened) for each in input):
            input, is_screened = list(map(str, input)), True
        return cls(_as_json(input), before, if_exists, message_id, (), is_screened)

    async def screened(self, policies: Sequence[Policy]) -> "Inputs":
        """Let the policies refuse or rewrite each text that the user wrote."""
        if self.is_screened or not guards_in(policies):
            return self
        input = []
        for message in map(Message.from_json, self.input):
            parts = [
                replace(part, text=await screen(policies, part.text))
                if message.role == "user" and type(part) is Text
                else part
                for part in message.content
            ]
            input.append(Message(message.role, tuple(parts)).to_json())
        return replace(self, input=input)

    async def open(
        self, run: Run, name: str, model: ModelInfo, instructions: Sequence[str | HostFunction]
    ) -> tuple[Transcript, Continued | None]:
        if (misplaced := run.policy(Policy)) is not None:
            raise InvalidInput(
                f"{type(misplaced).__name__} is a policy of an agent, and would do nothing among "
                "those of a run. Pass it in Agent(..., policies=[...])."
            )
        fresh = self.if_exists == "fail"
        checkpoint = await Checkpoint.open(run, kind=KIND, version=VERSION, fresh=fresh)
        transcript = Transcript(checkpoint, await Unfinished.of(run), self.earlier)
        transcript.keeps_steps = self.keeps_steps
        continued = Continued() if self.if_exists == "continue" else None
        start: JsonObject = {
            "agent": name,
            "model": str(model),
            "history": self.history,
            "input": self.input,
        }
        if checkpoint.revision:
            transcript.load(await effect_finder(run), self.message_id)
            if continued is not None and self._is_new(run, transcript):
                continued = Continued(self.input, self._ids)
            start = self._changes(run, transcript, start)
        elif self._ids:
            start["ids"] = list(self._ids)
        is_idle = transcript.completed and (transcript.is_cut_short or not transcript.waiting)
        if is_idle and not (continued and continued.input):
            start = {}
        else:
            texts = []
            for each in instructions:
                if text := each if isinstance(each, str) else await _text_of(each, run):
                    texts.append(text)
            if texts != transcript.start.get("instructions"):
                start["instructions"] = texts
        if start:
            transcript.write({"t": "start", **start})
            transcript.begin()
        return transcript, continued

    @property
    def _ids(self) -> tuple[str, ...]:
        return () if self.message_id is None else (self.message_id,)

    def _is_new(self, run: Run, transcript: Transcript) -> bool:
        if self.message_id is None:
            return transcript.completed or self.input != transcript.input
        if transcript.inputs.get(self.message_id, self.input) != self.input:
            raise IdempotencyConflict(
                f"{run.address!r} had the message {self.message_id!r} with another input, and that "
                "stands. Give a new message a new id."
            )
        return self.message_id not in transcript.inputs

    def _changes(self, run: Run, transcript: Transcript, start: JsonObject) -> JsonObject:
        """Return what changed since the start. Raise if it may not."""
        stored = transcript.start | {"input": transcript.input}
        changes = {key: value for key, value in start.items() if stored.get(key) != value}
        if self.if_exists == "continue":
            changes = {k: v for k, v in changes.items() if k not in ("input", "history")}
        if is_found_by_content(run):  # if these differ, a person has said that it is the same work
            changes = {k: v for k, v in changes.items() if k not in ("agent", "input", "history")}
        refused = changes.keys() - ({"model"} if self.if_exists == "continue" else set())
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
        return changes


def _as_json(input: Input) -> list[JsonObject]:
    if isinstance(input, str):
        return [{"role": "user", "content": [input]}]
    items: list[Any] = list(input) if isinstance(input, list | tuple) else [input]
    if not (items and all(isinstance(item, Message) for item in items)):
        items = [Message.user(*items)]
    return [message.to_json() for message in items]


async def _text_of(instruction: HostFunction, run: Run) -> str | None:
    text = await instruction.call(run)
    if not isinstance(text, str | None):
        raise InvalidInput(f"{instruction.name} returned a {type(text).__name__}. Return text.")
    return text
