"""Keeps personal data and secrets out of a recorded case."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Protocol

from runweave.core import InvalidInput

from .._inputs.calls import ANY

_SECRET = (
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:password|passwd|passphrase|secret|token|cookie"
    r"|authorization|pin|cvv|cvc|(?:api|access|secret|private)[-_ ]?key)"
)
_SECRET_KEY = re.compile(rf"{_SECRET}$")
_PATTERNS = (  # where one has a group `value`, only that is replaced
    ("secret", rf'''{_SECRET}"\s{{0,9}}:\s{{0,9}}"(?P<value>(?:[^"\\]|\\.)+)"'''),
    (
        "secret",  # in prose, a digit tells "password is hunter2" from "password is wrong"
        rf"""{_SECRET}(?:=|(?::| is:?) (?=[^\s"\\]{{0,99}}\d))(?P<value>[^\s"\\&]*[^\s"\\&,.;])""",
    ),
    ("secret", r"""://[^\s/:@"]*:(?P<value>[^\s/@"]+)@"""),
    ("secret", r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]+"),
    ("secret", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s\\+/=]*(?:-----END [A-Z ]+-----)?"),
    ("card", r"(?<![\w.-])[2-6]\d{3}[ -]?(?:(?:\d{4}[ -]?){2}\d{4}|\d{6}[ -]?\d{5})(?![\w-])"),
)
_TELLING = 6
"""A secret of this length is replaced wherever it appears. A shorter one may be there by chance."""


class Redactor(Protocol):
    """Anything like `Pseudonyms`, or `runweave.recipes.RegexRedactor`."""

    def redact(self, text: str) -> str:
        """Give the text as a dataset may hold it."""


class Pseudonyms:
    """Replaces what `runweave.recipes.DEFAULT_PATTERNS` and `patterns` match, cards and secrets.

    A secret is known by its name, such as `password` or `access_token`, or by its place in a URL.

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
        named = [*DEFAULT_PATTERNS, *_PATTERNS, *(("text", pattern) for pattern in patterns)]
        try:
            self._rules = [(name, re.compile(pattern)) for name, pattern in named]
        except re.error as error:
            raise InvalidInput(f"A pattern to redact is invalid: {error}. Mend it.") from error
        self._given: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._secrets: set[str] = set()

    def redact(self, text: str) -> str:
        """Replace each match. Where two overlap, the one that begins first takes both."""
        parts, done = [], 0
        for start, end, name in sorted(self._find(text), key=lambda each: (each[0], -each[1])):
            if start >= done:
                parts += [text[done:start], self._pseudonym(name, text[start:end])]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _find(self, text: str) -> Iterator[tuple[int, int, str]]:
        for name, rule in self._rules:
            part = "value" if name == "secret" and rule.groups else 0
            for match in rule.finditer(text):
                if match[part] and (name != "card" or _passes_luhn(match[0])):
                    yield *match.span(part), name
        for secret in filter(text.__contains__, self._secrets):
            for match in re.finditer(re.escape(secret), text):
                yield *match.span(), "secret"

    def _pseudonym(self, name: str, value: str) -> str:
        if value not in self._given:
            number = self._counts[name] = self._counts[name] + 1
            is_address = name == "email"
            made = f"person-{number}@example.com" if is_address else f"[REDACTED:{name}-{number}]"
            self._given[value] = made
        if name == "secret" and len(value) >= _TELLING and not _is_word(value):
            self._secrets.add(value)
        return self._given[value]


def _is_word(value: str) -> bool:
    """Say whether a secret could also be a key or a role of the case, as `password` could."""
    return bool(_SECRET_KEY.match(value)) or value in ("content", "assistant", "system")


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return sum(sum(divmod(d * (1 + i % 2), 10)) for i, d in enumerate(digits)) % 10 == 0


def redacted(redactor: Redactor, value: Any) -> Any:
    """Redact each text and key of a JSON value, and each whole number by its digits."""
    if isinstance(value, dict):
        return {redactor.redact(key): _field(redactor, key, item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(partial(redacted, redactor), value))
    if type(value) is int and (text := redactor.redact(str(value))) != str(value):
        return text
    return redactor.redact(value) if isinstance(value, str) else value


def _field(redactor: Redactor, key: str, value: Any) -> Any:
    is_text = isinstance(value, str) and value not in ("", ANY)
    if is_text and isinstance(redactor, Pseudonyms) and _SECRET_KEY.search(key):
        return redactor._pseudonym("secret", value)
    return redacted(redactor, value)
