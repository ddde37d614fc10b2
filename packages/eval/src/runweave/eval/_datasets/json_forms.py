"""Datasets as JSON Lines, and as one JSON array."""

import re
from collections.abc import Iterable, Iterator

from runweave.core import InvalidInput, JsonObject

from .._inputs.files import DECODER, InvalidJson, decoding, parse_object
from .errors import Position

MAX_LINE = 16 << 20

_SPACE = re.compile(r"[ \t\n]*")


def require_unicode(text: str, at: Position) -> None:
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError as error:
        at.line += text.count("\n", 0, error.start)
        raise InvalidInput("It is not UTF-8. Save the file as UTF-8.") from None


def read_lines(lines: Iterable[str], at: Position) -> Iterator[JsonObject]:
    for at.line, line in enumerate(lines, at.line):  # noqa: B020
        if len(line) - line.endswith("\n") > MAX_LINE:
            raise InvalidInput(f"It is longer than {MAX_LINE:,} characters. Shorten the case.")
        require_unicode(line, at)
        line = line.lstrip("\ufeff").rstrip()  # joined files have a mark in the middle
        if line.startswith("["):
            raise InvalidInput("It starts an array. Use one array, or one case on each line.")
        if line.startswith(("#", "//", "```")):
            raise InvalidInput("JSON Lines has no comments or code fences. Remove this line.")
        if line.strip() == "{":
            raise InvalidInput("A case spans lines. Put it on one, or put all cases in an array.")
        if line:
            yield parse_object(line)


def read_array(text: str, at: Position) -> Iterator[JsonObject]:
    counted = 0

    def skip_space(start: int) -> int:
        nonlocal counted
        end = space.end() if (space := _SPACE.match(text, start)) else start
        at.line, counted = at.line + text.count("\n", counted, end), end
        return end

    index = skip_space(text.index("[") + 1)
    while not text.startswith("]", index):
        try:
            with decoding("Mend the JSON."):
                case, end = DECODER.raw_decode(text, index)
        except InvalidJson as error:
            at.line = error.line or at.line
            raise
        if not isinstance(case, dict):
            raise InvalidInput("An item of the array is not an object. Give each case its fields.")
        yield case
        if text.startswith(",", index := skip_space(end)):
            index = skip_space(index + 1)
        elif not text.startswith("]", index):
            raise InvalidInput("A comma or the closing bracket is missing. Add it.")
    if skip_space(index + 1) < len(text):
        raise InvalidInput("There is more after the array. Put every case inside it.")
