"""Keeps personal data and secrets out of a recorded case."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any, Protocol

from runweave.core import InvalidInput


class Redactor(Protocol):
    """Anything like `Pseudonyms`, or `runweave.recipes.RegexRedactor`."""

    def redact(self, text: str) -> str:
        """Give the text as a dataset may hold it."""


class Pseudonyms:
    """Replaces what `runweave.recipes.DEFAULT_PATTERNS` and `patterns` match.

    Equal values get the same pseudonym and others another, so a case still tells a mail to the
    customer from a mail to someone else. An address stays an address, as `person-1@example.com`.
    """

    def __init__(self, patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        try:
            from runweave.recipes import DEFAULT_PATTERNS
        except ModuleNotFoundError as error:
            raise InvalidInput(
                "Redaction needs runweave-recipes. Install runweave-eval[recipes]."
            ) from error
        if isinstance(patterns, str):
            raise InvalidInput("Give the patterns as a list.")
        named = [*DEFAULT_PATTERNS, *(("text", pattern) for pattern in patterns)]
        try:
            self._rules = [(name, re.compile(pattern)) for name, pattern in named]
        except re.error as error:
            raise InvalidInput(f"A pattern to redact is invalid: {error}. Mend it.") from error
        self._seen: dict[str, dict[str, str]] = {}

    def redact(self, text: str) -> str:
        """Replace each match. Where two overlap, the one that begins first takes both."""
        found = [(m, name) for name, rule in self._rules for m in rule.finditer(text) if m[0]]
        parts, end = [], 0
        for match, name in sorted(found, key=lambda each: (each[0].start(), -each[0].end())):
            if match.start() >= end:
                parts += [text[end : match.start()], self._pseudonym(name, match[0])]
            end = max(end, match.end())
        return "".join([*parts, text[end:]])

    def _pseudonym(self, name: str, value: str) -> str:
        seen = self._seen.setdefault(name, {})
        number = len(seen) + 1
        made = f"person-{number}@example.com" if name == "email" else f"[REDACTED:{name}-{number}]"
        return seen.setdefault(value, made)


def redacted(redactor: Redactor, value: Any) -> Any:
    """Redact each text and key of a JSON value, and each whole number by its digits."""
    if isinstance(value, dict):
        return {redactor.redact(key): redacted(redactor, item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(partial(redacted, redactor), value))
    if type(value) is int and (text := redactor.redact(str(value))) != str(value):
        return text
    return redactor.redact(value) if isinstance(value, str) else value
