"""Joins and cuts blocks into passages.

Where a passage ends depends on the text nearby, and never on its distance from the start of the
file. So an edit changes the passage that it is in, and leaves those after it as they were.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, groupby, pairwise
from zlib import crc32

from .._values import Block

_SHORT = 200  # a block with fewer characters is joined to the next
_BREAKS = [
    re.compile(pattern)
    for pattern in (r"\n\s*\n", r"[.!?。！？]\n", r"\n", r"[.!?]\s|[。！？]", r"\s")
]


def passages(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Give passages of at most `size` characters. None crosses a heading, page or sheet."""
    filled = _without_bare_headings(block for block in blocks if block.text.strip())
    for (_, columns), section in groupby(filled, lambda block: (block.section, block.columns)):
        run: list[Block] = []
        for block in section:
            run.append(block)
            if len(block.text) >= _SHORT and not columns:
                yield from _passages_of(run, size)
                run = []
        if run:
            yield from _passages_of(run, size)


def _without_bare_headings(blocks: Iterable[Block]) -> Iterator[Block]:
    """Leave out a heading that a subheading follows at once. The passages below have its words."""
    for block, following in pairwise(chain(blocks, [Block("")])):
        is_heading = block.text.strip("#=- \n") == block.heading.rpartition(" > ")[2]
        if not (is_heading and following.heading.startswith(f"{block.heading} > ")):
            yield block


def _passages_of(blocks: Sequence[Block], size: int) -> Iterator[Block]:
    header = blocks[0].columns[: size // 2]
    joint = "\n" if header else "\n\n"
    text = joint.join(block.text for block in blocks)
    starts = list(accumulate((len(block.text) + len(joint) for block in blocks), initial=0))
    newlines = [found.start() for found in re.finditer("\n", text)]

    def line_at(offset: int, last: bool) -> int | None:
        index = bisect(starts, offset) - 1
        if (lines := blocks[index].lines) is None:
            return None
        if last and offset + 1 >= starts[index] + len(blocks[index].text):
            return lines[1]
        within = bisect(newlines, offset - 1) - bisect(newlines, starts[index] - 1)
        return min(lines[0] + within, lines[1])

    for start, end in spans(text, size // 2 - 1 if header else size):
        first, last = line_at(start, False), line_at(end - 1, True)
        body = text[start:end]
        if header and not body.startswith(header):
            body = f"{header}\n{body}"
        lines = (first, last) if first and last else None
        yield replace(blocks[0], text=body, lines=lines, columns="")


def spans(text: str, size: int) -> Iterator[tuple[int, int]]:
    """Cut text into parts of at most `size`, at the strongest breaks, and give their offsets."""
    for start, end in _cut(text, 0, len(text), size, _BREAKS):
        if stripped := text[start:end].strip():
            start = text.index(stripped[0], start)
            yield start, start + len(stripped)


def _cut(
    text: str, start: int, end: int, size: int, breaks: Sequence[re.Pattern[str]]
) -> Iterator[tuple[int, int]]:
    if end - start <= size or not breaks:
        yield from pairwise([*range(start, end, size), end])
        return
    # Breaks are tried in the order of a hash of what follows them, which no edit elsewhere alters.
    places = [found.end() for found in breaks[0].finditer(text, start, end)]
    places.sort(key=lambda at: crc32(text[at : at + 40].encode(errors="replace")))
    cuts, margin = [start, end], max(size // 5, 1)
    for at in places:
        if at < end:
            index = bisect(cuts, at)
            before, after = cuts[index - 1], cuts[index]
            if after - before > size and min(at - before, after - at) >= margin:
                cuts.insert(index, at)
    for before, after in pairwise(cuts):
        yield from _cut(text, before, after, size, breaks[1:])
