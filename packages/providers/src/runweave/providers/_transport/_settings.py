"""Fits a request's settings to a model's quirks, and finds the limits on its output."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from runweave.core import JsonObject
from runweave.model import (
    Message,
    ModelWarning,
    NamedTool,
    OutputLimits,
    Reasoning,
    ReasoningEffort,
    Request,
    ToolResult,
)

from ._quirks import EFFORTS, Quirks

THINKING_BUDGETS: Mapping[ReasoningEffort, int] = {
    "none": 0,
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 24_576,
    "max": 24_576,
}
"""For models that are given a number of tokens to think in. Gemini 2.5 Flash takes no more."""

THINKING_OUTPUT = 32_000
_LONGEST_REPLY = 2**17
_SWITCHES = (
    ("thinking", "type"),
    ("additionalModelRequestFields", "thinking", "type"),
    ("reasoning", "effort"),
    ("reasoning_effort",),
    ("think",),
    ("enable_thinking",),
    ("chat_template_kwargs", "enable_thinking"),
)


def at_path(fields: Any, path: Sequence[str]) -> Any:
    """Return the value at a path of keys, or None."""
    for name in path:
        fields = fields.get(name) if isinstance(fields, Mapping) else None
    return fields


def is_thinking(request: Request, quirks: Quirks, options: JsonObject) -> bool:
    """Return whether the model will think, going by the request, its options and the default."""
    for said in request.reasoning, *(at_path(options, path) for path in _SWITCHES):
        if said is not None:
            return said not in ("none", "disabled", False)
    return quirks.thinks


def nearest_effort(request: Request, quirks: Quirks) -> Request:
    """Return the request with a `reasoning` that the model takes. A tie goes to the higher."""
    if request.reasoning is None or request.reasoning in quirks.efforts:
        return request
    wanted = EFFORTS.index(request.reasoning)
    taken = [effort for effort in reversed(quirks.efforts) if effort != "none"]
    nearest = min(taken, key=lambda effort: abs(EFFORTS.index(effort) - wanted), default=None)
    return replace(request, reasoning=nearest)


def refused_fields(request: Request, quirks: Quirks, options: JsonObject) -> set[str]:
    """Return the fields of `Request` that the model would refuse in this one."""
    refused = set(quirks.refused)
    if quirks.refused_when_thinking and is_thinking(request, quirks, options):
        refused |= quirks.refused_when_thinking
    if quirks.one_sampler and request.temperature is not None:
        refused.add("top_p")
    return refused


def _effort_beside_tools(
    request: Request, quirks: Quirks, options: JsonObject
) -> ReasoningEffort | None:
    free = quirks.effort_with_tools == "any" or "reasoning_effort" in options
    if free or not request.tools or request.reasoning == "none":
        return request.reasoning
    return "none" if quirks.effort_with_tools == "none" else None


def fit_settings(
    request: Request, quirks: Quirks, options: JsonObject, model: object
) -> tuple[Request, list[ModelWarning]]:
    """Drop or change each setting that the model is known to refuse, with a warning."""
    asked, request = request.reasoning, nearest_effort(request, quirks)
    facts = []
    if request.reasoning != asked and (request.reasoning or asked != "none" or quirks.thinks):
        outcome = f"{request.reasoning!r} was sent" if request.reasoning else "it was left out"
        facts.append(f"{model} does not take reasoning={asked!r}, so {outcome}.")
    if (effort := _effort_beside_tools(request, quirks, options)) != request.reasoning:
        request = replace(request, reasoning=effort)
        facts.append(f"{model} cannot be told to reason beside tools. Use protocol='responses'.")
    refused = refused_fields(request, quirks, options)
    for name in sorted(refused - {"tool_choice"}):
        unset: Any = () if name == "stop" else None
        if getattr(request, name) not in (None, (), []):
            request = replace(request, **{name: unset})
            facts.append(f"{model} refuses {name} here, so it was left out.")
    if "tool_choice" in refused and request.tool_choice not in ("auto", "none"):
        request = ask_for_call(request)
        facts.append(f"{model} refuses a forced tool_choice here, so it was asked for the call.")
    return request, [ModelWarning("field.ignored", fact) for fact in facts]


def fit_thinking(
    request: Request, quirks: Quirks, issuer: str, model: object
) -> tuple[Request, list[ModelWarning]]:
    """Turn thinking off for tool calls that began without it, as when another model made them."""
    if not quirks.thinks_first or request.reasoning in (None, "none"):
        return request, []
    since_input = takewhile(_is_of_tool_loop, reversed(request.messages))
    parts = [part for message in since_input for part in message.content]
    thought = any(type(part) is Reasoning and part.provider == issuer for part in parts)
    if thought or not any(type(part) is ToolResult for part in parts):
        return request, []
    fact = f"{model} cannot begin to think between tool calls, so reasoning was left out."
    return replace(request, reasoning=None), [ModelWarning("field.ignored", fact)]


def _is_of_tool_loop(message: Message) -> bool:
    return message.role != "user" or any(type(part) is ToolResult for part in message.content)


def ask_for_call(request: Request) -> Request:
    """Replace a forced tool choice with a message that asks for the call."""
    choice = request.tool_choice
    names = [choice.name] if isinstance(choice, NamedTool) else [t.name for t in request.tools]
    wish = Message.user(f"Answer by calling {' or '.join(names)}.")
    return replace(request, messages=[*request.messages, wish], tool_choice="auto")


def usual_limits(
    quirks: Quirks, window: int | None, least: int, request: Request, options: JsonObject
) -> OutputLimits:
    """Return the limits of a model whose requests need no output limit.

    Some servers refuse a limit that does not fit in the window beside the prompt, so the usual one
    is at most half of it, and lower where the window is not known.
    """
    usual = OutputLimits().usual
    if is_thinking(request, quirks, options):
        usual = max(usual, min(THINKING_OUTPUT, (window or THINKING_OUTPUT) // 2))
    longest = max(usual, min(window or _LONGEST_REPLY, _LONGEST_REPLY))
    return OutputLimits(least=least, usual=usual, longest=longest)
