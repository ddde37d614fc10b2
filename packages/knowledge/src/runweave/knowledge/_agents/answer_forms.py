"""Reads an answer that may be typed, and says "I don't know" in a form that its type allows."""

import json
import re
from collections.abc import Iterator
from copy import copy
from typing import Any

from runweave.agent import Turn
from runweave.model import OutputError

from .._ranking.words import terms
from .courtesy import claim_in

DONT_KNOW = "I don't know."
"""The answer of an agent whose documents do not hold one."""

ID = re.compile(r"\b[0-9a-f]{12}\b")
SENTENCE_END = re.compile(r"[.!?]\s|[。！？\n]")
_ADMISSION = re.compile(r"i?do(nt|not)know|unknown|noanswer")
_BLANKS: tuple[object, ...] = (None, [], DONT_KNOW, "unknown")
_TAG = "_type"  # names the member of a union


def _parsed(answer: str) -> Any:
    """Give the value of a typed answer, or else the text."""
    try:
        value = json.loads(re.sub(r"\A\s*```\w*|```\s*\Z", "", answer))
    except (ValueError, RecursionError):
        return answer
    return answer if isinstance(value, int | float) else value


def prose(answer: str, *, named: bool = False) -> str:
    """Give the values of a typed answer, one on each line, or `named` by their fields on one."""
    return _prose(_parsed(answer), named)


def _prose(value: object, named: bool) -> str:
    if isinstance(value, dict):
        fields = {name: _prose(part, named) for name, part in value.items() if name != _TAG}
        return "; ".join(map(" ".join, fields.items())) if named else "\n".join(fields.values())
    if isinstance(value, list):
        return ", ".join(_prose(part, named) + "\n" * isinstance(part, dict) for part in value)
    if value is None or isinstance(value, bool):
        return ""
    return f"[{value}]" if ID.fullmatch(str(value)) else str(value)


def is_admission(answer: str) -> bool:
    """Say whether an answer holds nothing, or nothing but that the model does not know."""
    values = list(_values(_parsed(answer)))
    if any(map(_says_so, values)):
        return all(_says_so(value) or not value for value in values)
    return bool(answer.strip()) and all(value in (None, "") for value in values)


def _values(value: object) -> Iterator[object]:
    if isinstance(value, dict):  # a member of a union with no fields says what its name does
        value = [part for name, part in value.items() if name != _TAG or len(value) == 1]
    if isinstance(value, list):
        for part in value:
            yield from _values(part)
    else:
        yield value


def _says_so(value: object) -> bool:
    if not isinstance(value, str):
        return False
    parts = (part for sentence in SENTENCE_END.split(value) for part in sentence.split(","))
    said = ("".join(terms(part)) for part in parts if terms(claim_in(part)))
    return {bool(_ADMISSION.fullmatch(letters)) for letters in said} == {True}


def admission(turn: Turn, answer: str) -> str | None:
    """Say "I don't know" as the agent's output allows, or give None if it does not.

    If that can be neither the text nor None, each field of the last typed answer is blanked.
    """
    for text in (DONT_KNOW, *map(json.dumps, _BLANKS)):
        if is_of_type(turn, text):
            return text
    earlier = (said.text for said in reversed(turn.transcript) if said.role == "assistant")
    whole = next((_parsed(text) for text in (answer, *earlier) if is_of_type(turn, text)), None)
    if isinstance(whole, dict) and _blank(turn, whole, whole):
        return text if is_admission(text := json.dumps(whole)) else None
    return None


def _blank(turn: Turn, whole: dict[str, Any], part: dict[str, Any]) -> bool:
    for name, value in [pair for pair in part.items() if pair[0] != _TAG]:
        for part[name] in _BLANKS:
            if is_of_type(turn, json.dumps(whole)):
                break
        else:
            part[name] = value
            if not (isinstance(value, dict) and _blank(turn, whole, value)):
                return False
    return True


def is_of_type(turn: Turn, text: str) -> bool:
    try:
        copy(turn).answer_with(text)  # on a copy, so that it is only tried
    except OutputError:
        return False
    return True
