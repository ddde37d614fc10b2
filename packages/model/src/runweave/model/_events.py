"""The events of a model's stream."""

from collections.abc import Iterable
from dataclasses import KW_ONLY

from runweave.core import JsonObject
from runweave.core.extend import frozen

from ._messages import ModelWarning, ProviderEvent, TokenUsage
from ._parts import Part, Reasoning, Refusal, Text, ToolCall


@frozen
class StreamStarted:
    """The first event, naming the model that answers as its `ModelInfo` does."""

    provider: str
    model: str
    metadata: JsonObject | None = None


@frozen
class BlockStarted:
    """A part has begun. `part` is what is known so far, and deltas add to its text."""

    index: int
    part: Text | Reasoning | Refusal | ToolCall


@frozen
class _Delta:
    """More text for the block at `index`."""

    index: int
    text: str


class TextDelta(_Delta):
    """More of a `Text` block."""

    __slots__ = ()


class ReasoningDelta(_Delta):
    """More of a `Reasoning` block."""

    __slots__ = ()


class RefusalDelta(_Delta):
    """More of a `Refusal` block."""

    __slots__ = ()


class ArgumentsDelta(_Delta):
    """More of the raw arguments of a `ToolCall` block."""

    __slots__ = ()


@frozen
class BlockEnded:
    """A part is whole. A `signature` or `extra` given here replaces the one it began with."""

    index: int
    _: KW_ONLY
    signature: str | None = None
    extra: JsonObject | None = None


@frozen
class PartAdded:
    """A part that arrived whole."""

    index: int
    part: Part


@frozen
class Heartbeat:
    """The model is still at work."""


@frozen
class StreamCompleted:
    """The last event. Its `metadata` adds to that of the first."""

    finish_reason: str = "stop"
    metadata: JsonObject | None = None


Delta = TextDelta | ReasoningDelta | RefusalDelta | ArgumentsDelta

ModelEvent = (
    StreamStarted
    | BlockStarted
    | Delta
    | BlockEnded
    | PartAdded
    | TokenUsage
    | ModelWarning
    | Heartbeat
    | ProviderEvent
    | StreamCompleted
)
"""Any event of a model's stream."""

EMPTY_TEXT = Text()


def reply_events(
    provider: str,
    model: str,
    content: Iterable[str | Part],
    *,
    usage: TokenUsage | None = None,
    finish_reason: str | None = None,
) -> list[ModelEvent]:
    """Return the events of a whole reply, for a model that has its answer all at once.

    A string becomes a block with one delta, so that readers of `TextDelta` see it. The finish
    reason is by default `tool_calls` if there is one, and otherwise `stop`.
    """
    events: list[ModelEvent] = [StreamStarted(provider, model)]
    reason = "stop"
    for index, part in enumerate(content):
        if isinstance(part, str):
            events += BlockStarted(index, EMPTY_TEXT), TextDelta(index, part), BlockEnded(index)
        else:
            events.append(PartAdded(index, part))
            if type(part) is ToolCall:
                reason = "tool_calls"
    if usage is not None:
        events.append(usage)
    events.append(StreamCompleted(finish_reason or reason))
    return events
