"""Puts chat messages in the order that strict templates demand."""

from collections.abc import Iterable
from typing import Any

from runweave.core import JsonObject

OPENING = "(The conversation begins.)"
"""What the user is made to say where a conversation must not begin with the assistant."""
ACKNOWLEDGEMENT = "I have the results."
"""What the assistant is made to say where the user must not follow a tool's result."""
_SPEAKERS: dict[object, str] = {
    "reasoning": "assistant",
    "function_call": "assistant",
    "function_call_output": "tool",
}


def in_strict_order(
    messages: Iterable[JsonObject], *, text_type: str = "text", reply_after_results: bool = False
) -> list[JsonObject]:
    """Return one system message, then the user, and no two neighbouring messages of one role.

    Results stay next to their calls. An item with a `type`, as in the Responses API, is kept whole.
    `text_type` is the type of a text part, for when a string must be joined with a list of parts.
    """
    system: JsonObject | None = None
    ordered: list[JsonObject] = []
    for message in messages:
        role = None if "type" in message else message.get("role")
        last = ordered[-1] if ordered else {}
        if role == "system":
            system = message if system is None else _joined(system, message, text_type)
        elif _speaker(message) == "tool":
            ordered.insert(len(ordered) - (last.get("role") == "user"), message)
        elif role and role == last.get("role") and "type" not in last:
            ordered[-1] = _joined(last, message, text_type)
        else:
            ordered.append(message)
    if ordered and _speaker(ordered[0]) == "assistant":
        ordered.insert(0, {"role": "user", "content": OPENING})
    for at in range(len(ordered) - 1, 0, -1) if reply_after_results else ():
        if (_speaker(ordered[at - 1]), _speaker(ordered[at])) == ("tool", "user"):
            ordered.insert(at, {"role": "assistant", "content": ACKNOWLEDGEMENT})
    return ordered if system is None else [system, *ordered]


def _speaker(message: JsonObject) -> Any:
    return _SPEAKERS.get(message.get("type"), message.get("role"))


def _joined(first: JsonObject, second: JsonObject, text_type: str) -> JsonObject:
    def as_list(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [{"type": text_type, "text": value}]

    joined = first | second
    for name in (first.keys() & second.keys()) - {"role", "phase"}:
        one, other = first[name], second[name]
        if not (one and other):
            joined[name] = one or other
        elif isinstance(one, str) and isinstance(other, str):
            joined[name] = f"{one}\n\n{other}"
        elif isinstance(one, list) or isinstance(other, list):
            joined[name] = as_list(one) + as_list(other)
    return joined
