"""Reads the formats that are text: plain, Markdown, CSV and HTML."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice, pairwise
from typing import Any

from .._errors import DocumentError
from .._values import Block
from .encoding import detect_encoding
from .structure import Headings, Row, table

_FRONT_MATTER = re.compile(r"---\n.*?\n---\n", re.DOTALL)
_UNSEEN = frozenset(("title", "script", "style", "template", "noscript", "svg"))
_BLOCKS = frozenset(
    """p div br li dt dd table tr pre blockquote h1 h2 h3 h4 h5 h6 section article header footer nav
    main aside caption figcaption summary option""".split()  # noqa: SIM905
)


def decode(data: bytes, given: str | None) -> str:
    """Give a file's text, with `\\n` between lines."""
    encoding = detect_encoding(data, given)
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError):
        raise DocumentError(f"it is not {encoding} text. Save it again as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text).replace("\ufeff", "").rstrip("\x1a\0")


def declared_encoding(html: bytes) -> str | None:
    from bs4.dammit import EncodingDetector

    name = EncodingDetector.find_declared_encoding(html, is_html=True)
    return name if name and "utf" not in name else None


def read_plain(text: str) -> Iterator[Block]:
    numbered = enumerate((line.rstrip() for line in text.split("\n")), 1)
    for filled, group in groupby(numbered, lambda pair: bool(pair[1])):
        if filled:
            numbers, lines = zip(*group, strict=True)
            yield Block("\n".join(lines), lines=(numbers[0], numbers[-1]))


def read_markdown(text: str) -> Iterator[Block]:
    """Give each top-level element as it was written, so that its lines can be found."""
    from markdown_it import MarkdownIt

    lines, headings = [line.rstrip() for line in text.split("\n")], Headings()
    body = text
    if front := _FRONT_MATTER.match(text):  # it would be taken for a heading
        body = "\n" * front[0].count("\n") + text[front.end() :]
    tokens = MarkdownIt().enable("table").disable("inline").parse(body)
    opening = {token.map[0]: n for n, token in enumerate(tokens) if token.map and not token.level}
    for start, end in pairwise([*sorted({0, *opening}), len(lines)]):
        while end > start and not lines[end - 1]:
            end -= 1
        kind = tokens[opening[start]].type if start in opening else ""
        if kind == "heading_open":
            tag, title = tokens[opening[start]].tag, tokens[opening[start] + 1].content
            headings.enter(int(tag[1]), title)
        if kind == "table_open":
            for at in (start, *range(start + 2, end)):
                row = (at + 1, at + 1)
                yield Block(lines[at], heading=headings.path, lines=row, columns=lines[start])
        else:
            yield Block("\n".join(lines[start:end]), heading=headings.path, lines=(start + 1, end))


def read_csv(text: str) -> Iterator[Block]:
    def cells_in_agreement(delimiter: str) -> int:
        widths = Counter(len(cells) for _, cells in islice(_rows(text, delimiter), 200))
        return max((count for width, count in widths.items() if width > 1), default=0)

    rows = _rows(text, max("\t;|,", key=cells_in_agreement))
    return table((row for row in rows if row[1][:1] != ["sep="]), Block(""))


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader, first = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield (first, reader.line_num), cells
            first = reader.line_num + 1
    except csv.Error:
        problem = f"line {first} has a cell that is too long. Close its quotation mark."
        raise DocumentError(problem) from None


def read_html(text: str, *, between_cells: str = " | ") -> Iterator[Block]:
    """Give what a browser would show, one block for each paragraph, item or row."""
    from bs4 import BeautifulSoup, ParserRejectedMarkup

    try:
        # Without a tag in front, it warns of pages that look like a file name or like XML.
        page = BeautifulSoup("<body>" + text.replace("\0", ""), "html.parser")
    except ParserRejectedMarkup:
        raise DocumentError("its HTML cannot be parsed.") from None
    headings, line, header = Headings(), 1, ""
    title, first = page.find("title"), page.find("h1")
    if title and title.parent and title.parent.name != "svg":  # it may alone name the subject
        is_repeated = first and first.get_text().split() == title.get_text().split()
        headings.enter(0, "" if is_repeated else title.get_text())
    for tag, content in _runs_of_text(page, between_cells):
        name, line = (tag.name, tag.sourceline or line) if tag else ("", line)
        header = "" if name == "table" else header
        if shown := " ".join(content.strip().removeprefix(between_cells.lstrip()).split()):
            if re.fullmatch("h[1-6]", name):
                headings.enter(int(name[1]), shown)
            if name == "tr" and not header and any(cell.name == "th" for cell in tag.children):
                header = shown
            lines = line, line + content.rstrip().count("\n")
            columns = header if name == "tr" else ""
            yield Block(shown, heading=headings.path, lines=lines, columns=columns)
        line += content.count("\n")


def _runs_of_text(page: Any, between_cells: str) -> Iterator[tuple[Any, str]]:
    """Give the text between each two edges of blocks, with the block that opens it, if one does.

    Tags that are never closed nest without limit, so this neither recurses nor edits the tree.
    """
    from bs4.element import CData, NavigableString, Tag

    waiting: list[Any] = [None, page]  # None stands for the end of a block
    opener, parts = None, list[str]()
    while waiting:
        if type(node := waiting.pop()) in (NavigableString, CData):
            parts.append(node)
        elif node is None:
            yield opener, "".join(parts)
            opener, parts = None, []
        elif isinstance(node, Tag) and node.name not in _UNSEEN and not node.has_attr("hidden"):
            if node.name in _BLOCKS:
                yield opener, "".join(parts)
                opener, parts = node, []
                waiting.append(None)
            elif node.name in ("td", "th"):
                parts.append(between_cells)  # in front, since an unclosed cell holds the next
            waiting += reversed(node.contents)
