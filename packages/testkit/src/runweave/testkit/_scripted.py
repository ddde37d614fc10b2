"""A model that says what a test tells it to."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic_core import from_json, to_json

from runweave.core import InvalidInput
from runweave.core.extend import Codec
from runweave.model import (
    Accumulator,
    Batches,
    BlockEnded,
    BlockStarted,
    CallContext,
    Features,
    ModelEvent,
    ModelInfo,
    Part,
    PartAdded,
    Price,
    Request,
    Response,
    StreamCompleted,
    StreamStarted,
    Text,
    TextDelta,
    TokenUsage,
    ToolCall,
    reply_events,
)

__all__ = ["Gate", "ScriptExhausted", "ScriptedModel", "fold_events"]


class ScriptExhausted(InvalidInput):
    """A scripted model was called more often than it has scripts."""


class Gate:
    """A step at which a script waits, until it is released or the call is cancelled."""

    def __init__(self) -> None:
        self._reached = asyncio.Event()
        self._released = asyncio.Event()

    async def reached(self) -> None:
        """Return once a call has come to the gate."""
        await self._reached.wait()

    def release(self) -> None:
        """Let every call through, now and later."""
        self._released.set()

    async def _pass(self) -> None:
        self._reached.set()
        await self._released.wait()


Step = str | Part | ModelEvent | Exception | Gate
Script = Step | Sequence[Step]
_Stage = list[ModelEvent] | Exception | Gate
_Queued = list[_Stage] | Callable[[Request], list[_Stage]]


class ScriptedModel:
    """A model that plays one script per call, and records what it was asked.

    A script is a step or a list of steps. Strings in a row are chunks of one text; a part, such as
    a `ToolCall`, arrives whole; an exception is raised; a `Gate` waits. The start, `usage` and
    completion are supplied, except in a script that has its own `StreamStarted`, which is played
    exactly. Once the queue is empty, `respond` makes a script from each request, and may be async.
    Without it, a further call raises `ScriptExhausted`. Every feature is native by default.
    """

    def __init__(
        self,
        *scripts: Script,
        respond: Callable[[Request], Any] | None = None,
        provider: str = "scripted",
        name: str = "model",
        features: Features | None = None,
        price: Price | None = None,
        usage: TokenUsage | None = None,
    ) -> None:
        self.info = ModelInfo(provider, name, features or Features.native(), price)
        self.contexts: list[CallContext] = []
        """The context of each call."""
        self._asked: list[tuple[Request, int]] = []
        self._respond = respond
        self._usage = usage
        self._queued_calls = 0
        self._queue = deque[_Queued](self._stages(script) for script in scripts)

    @property
    def requests(self) -> list[Request]:
        """The request of each call, without any messages appended since."""
        return [
            asked
            if len(asked.messages) == length
            else replace(asked, messages=asked.messages[:length])
            for asked, length in self._asked
        ]

    @property
    def remaining(self) -> int:
        """How many queued scripts are still to be played."""
        return len(self._queue)

    def queue(self, *steps: Step) -> Self:
        """Queue one script."""
        self._queue.append(self._stages(steps))
        return self

    def queue_text(self, *chunks: str, usage: TokenUsage | None = None) -> Self:
        """Queue an answer in text, streamed in these chunks."""
        return self.queue(*chunks, *([usage] if usage else []))

    def queue_call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        usage: TokenUsage | None = None,
    ) -> Self:
        """Queue a call to one tool. Ids count up from `call-1`."""
        self._queued_calls += 1
        call = ToolCall.of(f"call-{self._queued_calls}", name, arguments or {})
        return self.queue(call, *([usage] if usage else []))

    def queue_output(self, value: object, *, usage: TokenUsage | None = None) -> Self:
        """Queue a typed answer: JSON data, a dataclass or a pydantic model.

        Where the request's schema asks a class for its `_type`, as in a union, it is added.
        """
        text = to_json(value, by_alias=True)

        def stages(request: Request) -> list[_Stage]:
            tags = _tags_in(getattr(request.output, "schema", {}))
            said = to_json(_tagged(value, from_json(text), tags)) if any(tags) else text
            return self._stages([said.decode(), *([usage] if usage else [])])

        self._queue.append(stages)
        return self

    async def generate(self, request: Request, context: CallContext) -> Batches:
        """Play the next script."""
        self._asked.append((request, len(request.messages)))
        self.contexts.append(context)
        if self._queue:
            queued = self._queue.popleft()
            stages = queued(request) if callable(queued) else queued
        elif self._respond is not None:
            script = self._respond(request)
            stages = self._stages(await script if hasattr(script, "__await__") else script)
        else:
            raise ScriptExhausted(
                f"{self.info} has no script for call {len(self._asked)}. Queue another."
            )
        for stage in stages:
            if isinstance(stage, list):
                yield stage
            elif isinstance(stage, Gate):
                await stage._pass()
            else:
                raise stage

    def _stages(self, script: Script) -> list[_Stage]:
        if type(script) is str or type(script) is ToolCall:
            return [reply_events(self.info.provider, self.info.name, [script], usage=self._usage)]
        steps: Sequence[Any] = script if isinstance(script, Sequence) else [script]
        if not any(isinstance(step, StreamStarted) for step in steps):
            steps = self._completed(_as_events(steps))
        stages: list[_Stage] = []
        for pause, group in itertools.groupby(steps, _is_pause):
            run = list(group)
            stages += run if pause else [run]
        return stages

    def _completed(self, steps: list[Any]) -> list[Any]:
        """Add start and completion events. The start is delayed so that a script can fail first."""
        kinds = {type(getattr(step, "part", step)) for step in steps}
        if StreamCompleted not in kinds:
            steps.append(StreamCompleted("tool_calls" if ToolCall in kinds else "stop"))
        if self._usage and TokenUsage not in kinds:
            steps.insert(list(map(type, steps)).index(StreamCompleted), self._usage)
        first = next(at for at, step in enumerate(steps) if not _is_pause(step))
        steps.insert(first, StreamStarted(self.info.provider, self.info.name))
        return steps


def _tags_in(schema: Mapping[str, Any]) -> set[str]:
    classes = [schema, *schema.get("$defs", {}).values()]
    return {each.get("properties", {}).get("_type", {}).get("const") for each in classes}


def _tagged(value: Any, data: Any, tags: set[str]) -> Any:
    """Return a value's JSON, with a `_type` in each object whose class is in `tags`."""
    parts = dict(Codec.parts_of(value))
    if isinstance(data, list):
        return [_tagged(parts.get(index), item, tags) for index, item in enumerate(data)]
    if not isinstance(data, dict):
        return data
    fields = getattr(type(value), "model_fields", {})
    parts |= {field.serialization_alias: parts.get(name) for name, field in fields.items()}
    tag = {"_type": name} if (name := type(value).__name__) in tags else {}
    return tag | {key: _tagged(parts.get(key), item, tags) for key, item in data.items()}


def _is_pause(step: object) -> bool:
    return isinstance(step, Exception | Gate)


def _as_events(steps: Iterable[Any]) -> list[Any]:
    """Turn strings and parts into events. A pause leaves the text block before it open."""
    spelled: list[Any] = []
    index, writing = 0, False
    for step in steps:
        if writing and isinstance(step, Part | StreamCompleted):
            spelled.append(BlockEnded(index))
            index, writing = index + 1, False
        if isinstance(step, str):
            if not writing:
                spelled.append(BlockStarted(index, Text()))
            spelled.append(TextDelta(index, step))
            writing = True
        elif isinstance(step, Part):
            spelled.append(PartAdded(index, step))
            index += 1
        elif isinstance(step, ModelEvent) or _is_pause(step):
            spelled.append(step)
        else:
            raise InvalidInput(
                f"A script cannot hold a {type(step).__name__}. For data, use queue_output."
            )
    return [*spelled, BlockEnded(index)] if writing else spelled


def fold_events(*events: ModelEvent) -> Response:
    """Return the response that these events make, or raise as a real call with them would."""
    accumulator = Accumulator()
    accumulator.extend(events)
    return accumulator.response()
