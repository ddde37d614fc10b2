"""What an answer may rest on beside passages: the results of an agent's other tools."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from runweave.agent import Notice, Turn
from runweave.core.extend import HARMLESS
from runweave.model import Message, ToolCall, ToolResult
from runweave.tool import Tool

from .search_tool import PASSAGES, is_search_tool


@dataclass(frozen=True, slots=True)
class OtherResults:
    said: list[tuple[ToolResult, str]] = field(default_factory=list)
    """Each result and its text. For a write since the user last spoke, that has its arguments."""
    last_write: ToolResult | None = None
    """That of a write asked for since the user last spoke, if no search came after it."""

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.said)


def results_in_turn(turn: Turn, searches: Container[str]) -> OtherResults:
    """Gather the results of tools but `searches`, and not of delegates, which are models."""
    tools = [each for each in turn.tools if isinstance(each, Tool) and not is_search_tool(each)]
    effects = {each.name: each.capability.effect for each in tools if each.name not in searches}
    writes = [name for name, effect in effects.items() if effect not in HARMLESS]
    return _gather(turn.transcript, effects, searches, writes)


def results_in_transcript(
    transcript: Sequence[Message], searches: Container[str], writes: Container[str]
) -> OtherResults:
    """Do the same with no agent at hand, knowing delegates and searches by what they return."""
    results = _results(transcript)
    others = {each.name for each in results if each.name not in searches}
    others -= {each.name for each in results if _is_delegated(each) or PASSAGES in each.text}
    return _gather(transcript, others, searches, writes)


def _is_delegated(result: ToolResult) -> bool:
    return bool(re.search(rf'"route": ?"{re.escape(result.name or "")}"', result.text))


def _gather(
    transcript: Sequence[Message],
    tools: Container[str | None],
    searches: Container[str],
    writes: Container[str],
) -> OtherResults:
    said = [
        (each, f"{each.name} {each.text}")
        for each in _results(transcript)
        if each.name in tools and not each.is_error
    ]
    calls: dict[str, ToolCall] = {}
    last_write = None
    for part in (part for message in exchange(transcript) for part in message.content):
        if isinstance(part, ToolCall):
            calls[part.id] = part
        elif isinstance(part, ToolResult) and (call := calls.get(part.call_id)):
            if call.name in searches:
                last_write = None
            elif call.name in writes:
                said.append((last_write := part, call.raw_arguments))
    return OtherResults(said, last_write)


def _results(transcript: Sequence[Message]) -> list[ToolResult]:
    return [p for message in transcript for p in message.content if isinstance(p, ToolResult)]


def exchange(transcript: Sequence[Message]) -> Sequence[Message]:
    """Give the messages from the user's last one on."""
    spoken = (at for at, m in enumerate(transcript) if m.role == "user" and type(m) is not Notice)
    return transcript[max(spoken, default=0) :]
