"""Finds the JSON in a model's text, where only one reading is possible."""

import json
import re
from collections.abc import Iterator
from typing import Any

_THINKING = re.compile(r"\s*<(think|thinking)>")
_FENCE = re.compile(r"```(?:json)?", re.IGNORECASE)
# An object, or a list of them, that prose sets apart as a fence would: after a colon or on its own
# lines. Prose with quotes or brackets may hold a rival, or be the rest of broken JSON.
_LEAD = r'(?:[^"{}\[\]]*[:\n])?[ \t]*'
_SET_APART = "(?s)" + _LEAD + r'(\{\s*".*\}|\[\s*\{.*\])[ \t\r]*(?:\n[^"{}\[\]]*)?'
_BEGUN_APART = _LEAD + r'(?=\{\s*"|\[\s*\{)'


def without_thinking(text: str) -> str:
    """Drop a think block that opens the text. If it never ends, nothing is left."""
    if opened := _THINKING.match(text):
        return text.partition(f"</{opened[1]}>")[2]
    return text


def json_in(text: str) -> str:
    """Return what follows a think block, and is in the only code fence or set apart from prose."""
    if text.startswith("{"):
        return text
    text = _past_thinking(text)
    if text.lstrip().startswith(("{", "[", '"')) or not (fence := _FENCE.search(text)):
        return apart[1] if (apart := re.fullmatch(_SET_APART, text)) else text
    inside, closed, after = text[fence.end() :].rpartition("```")
    rival = re.search(r"[{}]", text[: fence.start()] + after)  # which may be the real answer
    return inside if closed and not rival else text


def json_begun_in(text: str) -> str:
    """Like `json_in`, for text that is still growing."""
    text = _past_thinking(text).lstrip()
    if not text.startswith(("{", "[")) and (fence := _FENCE.search(text)):
        return text[fence.end() :]
    return text[lead.end() :] if (lead := re.match(_BEGUN_APART, text)) else text


def _past_thinking(text: str) -> str:
    if _THINKING.match(text) or text.lstrip().startswith(("{", "[", '"', "`")):
        return without_thinking(text)
    return text.split("</think>", 1)[-1]  # some chat templates write the opening tag themselves


def shortenings(data: Any) -> Iterator[Any]:
    """Yield unfinished JSON, and then the same with ever more of its end removed, in place."""
    ends, part = [], data
    while part and isinstance(part, dict | list):
        ends.append(part)
        part = part[next(reversed(part))] if isinstance(part, dict) else part[-1]
    yield data
    for holder in reversed(ends):
        del holder[next(reversed(holder)) if isinstance(holder, dict) else -1]
        yield data


def has_lone_surrogate(text: str) -> bool:
    """Say whether a text is JSON but for half of a surrogate pair, escaped or not."""
    try:
        json.dumps(json.loads(text), ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        return isinstance(error, UnicodeError)
    return False
