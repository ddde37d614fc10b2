"""Removes secrets from text before a tracer sees it."""

import re
from collections.abc import Iterable
from typing import Protocol

from runweave.core import InvalidInput
from runweave.core.extend import DEFAULT_PATTERNS as DEFAULT_PATTERNS


class Redactor(Protocol):
    """What `RuntimeResources(redactor=)` takes. If it raises, the text is withheld."""

    def redact(self, text: str) -> str:
        """Give the text as a tracer may see it."""


class RegexRedactor:
    """Replaces every match of each `(name, regex)` pair. `{name}` is all that is filled in."""

    def __init__(
        self,
        patterns: Iterable[tuple[str, str | re.Pattern[str]]] | None = None,
        replacement: str = "[REDACTED:{name}]",
    ) -> None:
        self._rules: list[tuple[re.Pattern[str], str]] = []
        for name, pattern in DEFAULT_PATTERNS if patterns is None else patterns:
            literal = replacement.replace("{name}", name).replace("\\", r"\\")
            try:
                self._rules.append((re.compile(pattern), literal))
            except re.error as error:
                raise InvalidInput(f"The pattern {name!r} is invalid: {error}.") from error

    def redact(self, text: str) -> str:
        """Apply the patterns in order."""
        for pattern, literal in self._rules:
            text = pattern.sub(literal, text)
        return text
