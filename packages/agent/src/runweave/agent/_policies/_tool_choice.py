"""A forced `tool_choice` holds until the model has made that call since the last input."""

from collections.abc import Mapping
from enum import StrEnum
from itertools import islice
from typing import Any, TypeVar, cast

from runweave.model import NamedTool, ToolCall

from .._transcript._transcript import Transcript

S = TypeVar("S", bound=Mapping[str, Any])


class _Choice(StrEnum):
    MET = "auto"  # which, unlike a plain "auto", no policy has set


def settings_for_turn(settings: S, transcript: Transcript) -> S:
    """Give the settings with which a turn starts, from the agent's own."""
    choice = settings.get("tool_choice")
    if choice != "required" and not isinstance(choice, NamedTool):
        return settings
    replies = (message for message in reversed(transcript.messages) if message.role == "assistant")
    for reply in islice(replies, transcript.turn - transcript.asked_at):
        for part in reply.content:
            if isinstance(part, ToolCall) and choice in ("required", NamedTool(part.name)):
                return cast(S, {**settings, "tool_choice": _Choice.MET})
    return settings


def with_met_choice(settings: S, choice: object) -> S:
    """Put `choice` in place of one that was met, unless a policy has set its own."""
    if settings.get("tool_choice") is _Choice.MET:
        return cast(S, {**settings, "tool_choice": choice})
    return settings
