"""Escapes untrusted text for Markdown and CSV."""

import re

_CONTROLS = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
# What is markup anywhere, what makes a bare address a link, and what opens a block.
_MARKUP = r"[\\`*_\[\]<>|~&#$@{}]|:(?=//)|(?<=[Ww]{3})\.|^[-+=]"
_SPECIAL = re.compile(rf"{_CONTROLS}|{_MARKUP}|^\d+[.)]")


def markdown_text(value: object) -> str:
    """Give a value as Markdown that shows just its text, on one line, in a table cell or not."""
    text = " ".join(str(value).split())
    if not _SPECIAL.search(text):
        return text
    text = re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text)
    text = re.sub(_MARKUP, r"\\\g<0>", text)
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)  # a numbered list


def csv_cell(value: object) -> str:
    """Give a value for `csv.writer` that no spreadsheet will take for a formula.

    Text that starts with `=`, `+`, `-` or `@` gets a leading apostrophe; a plain number does not.
    """
    text = str(value)
    risky = re.match(r"[\t\r\n]|\s*[=+\-@＝＋－＠]", text)
    return f"'{text}" if risky and not re.fullmatch(r"[-+]?\d+([.,]\d+)?", text) else text
