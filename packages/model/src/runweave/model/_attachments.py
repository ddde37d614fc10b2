"""Puts a note in place of media that a model cannot take, so that a conversation can go on."""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from ._messages import Message, ModelWarning, Role
from ._parts import Media, Part, Text, ToolResult
from ._request import Request


def omit_media(
    request: Request, unfit: Callable[[Media, Role], bool], *, spare: int | None = None
) -> tuple[Request, list[ModelWarning]]:
    """Return the request with a note for each `unfit` attachment, and a warning for each kind.

    The user's messages at the end are left alone, or at most the last `spare` of them. The question
    is likely about their media, and an error can still tell the sender. The rest is history, which
    nobody can correct.
    """
    warnings: list[ModelWarning] = []

    def fitted(part: Part, role: Role) -> Part:
        if type(part) is ToolResult:
            inner = tuple([fitted(item, "tool") for item in part.content])
            return part if inner == part.content else replace(part, content=inner)
        if not isinstance(part, Media) or not unfit(part, role):
            return part
        kind = part.media_type or type(part).__name__.lower()
        said = f"The model cannot take an attachment ({kind}), and was sent a note in its place."
        if (warning := ModelWarning("attachment.omitted", said)) not in warnings:
            warnings.append(warning)
        named = f"{part.name}, {kind}" if part.name else kind
        return Text(f"[An attachment ({named}) was left out, because you cannot read it.]")

    messages = list(request.messages)
    question = takewhile(lambda message: getattr(message, "role", "") == "user", messages[::-1])
    for at, message in enumerate(messages[: len(messages) - len(list(question)[:spare])]):
        if isinstance(message, Message) and any(map(_has_media, message.content)):
            parts = [fitted(part, message.role) for part in message.content]
            messages[at] = Message(message.role, tuple(parts))
    return (replace(request, messages=messages) if warnings else request), warnings


def _has_media(part: Part) -> bool:
    if type(part) is ToolResult:
        return any(map(_has_media, part.content))
    return isinstance(part, Media)
