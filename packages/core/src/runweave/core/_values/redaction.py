"""Patterns of personal data and credentials, and taking them out of an exception's text."""

import re

DEFAULT_PATTERNS: tuple[tuple[str, str], ...] = (
    ("email", r"(?<![\w.%+-])[\w.%+-]+@[\w-]+(?:\.[\w-]+)+"),
    ("ssn", r"\b\d{3}-\d{2}-\d{4}\b"),
    ("iban", r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b"),
    ("bearer", r"(?i)\bbearer\s+[\w.~+/-]{8,}=*"),
    ("api_key", r"\b(?:[spr]k[-_]|gh[pousr]_|github_pat_|xox[a-z]-|hf_|AIza|AKIA)[\w-]{16,}"),
)
"""E-mail addresses, account numbers and keys, as `(name, regex)` pairs."""

_NAMED = r"(?:password|passwd|secret|token|signature|authorization|(?:api|access|[?&])[_-]?key)"
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|(?:(?:basic|bearer) +)?[^\s&,;)}\]'"]+)"""
_AFTER_A_LEAD = (
    ("password", r"(://[^\s:/@]*:)[^\s/]+(?=@)"),
    ("secret", rf"""(?i)({_NAMED}["']?(?: ?= ?|: ?)){_VALUE}"""),
)
_CARD = r"\b(?:\d{4}[ -]?){3}\d{3,4}\b"
_SCANNED, _KEPT = 10_000, 2_000


def redact(text: str) -> str:
    """Mask what looks like a credential or personal data, and cut the rest to 2,000 characters."""
    text = text[:_SCANNED]
    for name, pattern in _AFTER_A_LEAD:
        text = re.sub(pattern, rf"\1[REDACTED:{name}]", text)
    for name, pattern in (*DEFAULT_PATTERNS, ("card", _CARD)):
        text = re.sub(pattern, f"[REDACTED:{name}]", text)
    return shortened(text)


def shortened(text: str) -> str:
    """Give at most 2,000 characters, all of which any store can hold."""
    text = text if len(text) <= _KEPT else f"{text[: _KEPT - 1]}…"
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
