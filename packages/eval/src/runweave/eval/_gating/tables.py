"""Tables and excerpts as terminal text and as Markdown. All that they hold is escaped."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from textwrap import wrap

_WIDTH = 80
_LONGEST_LINE = 400
_MOST_LINES = 40


@dataclass(frozen=True, slots=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        """Align the columns, wrapping only the first, so that case ids stay whole."""
        rows = [[visible(cell) for cell in row] for row in (self.head, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        room = _WIDTH - sum(width + 2 for width in widths[1:])
        longest_word = max(len(word) for row in rows for word in row[0].split())
        widths[0] = min(widths[0], max(room, longest_word + 2, _WIDTH // 3))
        lines = []
        for label, *cells in rows:
            first, *rest = wrap(label, widths[0], subsequent_indent="  ", break_on_hyphens=False)
            lines += ["  ".join(map(str.ljust, [first, *cells], widths)).rstrip(), *rest]
        return "\n".join(lines)

    def markdown(self) -> str:
        rows = (self.head, ["---"] * len(self.head), *self.rows)
        return "\n".join(f"| {' | '.join(map(literal, row))} |" for row in rows)


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Lines under a heading, cut short so that a terminal or a job's summary can hold many."""

    heading: str
    lines: Sequence[str]

    def _shown(self) -> list[str]:
        cut = [s if len(s) <= _LONGEST_LINE else f"{s[:_LONGEST_LINE]}..." for s in self.lines]
        return list(map(visible, cut[:_MOST_LINES] + ["..."] * (len(cut) > _MOST_LINES)))

    def text(self) -> str:
        return "\n  ".join([visible(self.heading), *self._shown()])

    def markdown(self) -> str:
        # No text can end an indented code block, as a fence could be ended.
        return "\n    ".join([f"{literal(self.heading)}\n", *self._shown()])


Block = Table | Excerpt | str


def visible(text: str) -> str:
    """Escape terminal control codes and characters that XML forbids, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def literal(text: str) -> str:
    """Escape for use within a line of Markdown. An underscore inside a word means nothing."""
    return re.sub(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", visible(text))


def figure(number: float | Decimal | None) -> str:
    """Show counts and money in full, and other numbers briefly but never as a false zero."""
    if number is None:
        return "-"
    if not isinstance(number, float):
        return f"{Decimal(number):,f}"
    if 1e-12 < abs(number) < 0.001:
        return f"{number:.1e}"
    return f"{number:z,.3f}" if abs(number) <= 1 else f"{number:,.1f}"
