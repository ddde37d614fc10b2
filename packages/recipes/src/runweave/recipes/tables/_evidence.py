"""Deciding a column's convention, such as its decimal mark, from all of its cells.

A cell that fits only some conventions is evidence. The convention that fits most cells wins, unless
another fits as many and reads one differently, or fits more than a slip's worth that it does not.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ._errors import Messages, quoted

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Evidence(Generic[T]):
    """A column's cells with their lines, and each distinct cell's value under each convention."""

    lines: Sequence[int]
    cells: Sequence[str]
    readings: Mapping[str, Mapping[str, T]]

    def decide(self, conventions: Sequence[str], option: str, words: Messages) -> str:
        """Give the convention, or raise `AmbiguousTable` naming `option`."""
        counts = Counter(self.cells).items()
        fits = {c: sum(n for cell, n in counts if c in self.readings[cell]) for c in conventions}
        best = max(conventions, key=fits.__getitem__)
        for other in (c for c in conventions if c != best):
            against = self._only(other, best)
            if len(against) > max(1, (lead := fits[best] - fits[other]) // 20) or (
                against and lead < 2
            ):
                ours, theirs = self._only(best, other)[0], against[0]
                raise words.ambiguous(
                    self.lines[theirs],
                    f"{quoted(self.cells[theirs])} is written in another way than "
                    f"{quoted(self.cells[ours])} on {words.unit} {self.lines[ours]}. Correct the "
                    "file, or have the rows written in one of these ways reported as unreadable.",
                    option,
                    best,
                    other,
                )
            if fits[other] == fits[best]:
                self._require_agreement(best, other, option, words)
        return best

    def _only(self, this: str, that: str) -> list[int]:
        odd = {cell for cell, ways in self.readings.items() if this in ways and that not in ways}
        return [at for at, cell in enumerate(self.cells) if cell in odd] if odd else []

    def _require_agreement(self, this: str, that: str, option: str, words: Messages) -> None:
        for line, cell in zip(self.lines, self.cells, strict=True):
            if (ways := self.readings[cell]).get(this) != ways.get(that):
                raise words.ambiguous(
                    line,
                    f"{quoted(cell)} could be {ways[this]} or {ways[that]}, and nothing in its "
                    "column tells which.",
                    option,
                    this,
                    that,
                )
