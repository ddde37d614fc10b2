"""From a file to its cases. Each form has a reader that yields them as JSON objects."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Literal

from runweave.core import InvalidInput, JsonObject

from .._inputs.case import Case
from .._inputs.files import StrPath, accessing
from .errors import InvalidDataset, Position
from .json_forms import MAX_LINE, read_array, read_lines, require_unicode
from .sheets import read_sheet

MAX_FILE = 64 << 20
Form = Literal["lines", "array", "sheet", "yaml"]

_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_SUFFIXES: dict[str, Form] = {".csv": "sheet", ".tsv": "sheet", ".yaml": "yaml", ".yml": "yaml"}
_JSON = (".json", ".jsonl", ".ndjson")


@contextmanager
def open_text(path: StrPath) -> Iterator[io.TextIOWrapper]:
    import chardet  # slow to import

    with accessing(path), open(path, "rb") as file:
        # Windows PowerShell redirects to UTF-16, and Excel's "Unicode text" is that too.
        found = chardet.detect(file.peek(), include_encodings=_UNICODE, no_match_encoding="utf-8")
        with io.TextIOWrapper(file, found["encoding"] or "utf-8", "surrogateescape") as text:
            try:
                yield text
            except UnicodeError:
                raise InvalidInput(f"{path} is broken UTF-16. Save it as UTF-8.") from None


def form_of(path: StrPath, start: str) -> Form:
    """Tell a file's form from its name, and from its first text that is not blank."""
    first = start.lstrip("\ufeff \t\n")[:1]
    if first == "{":
        return "lines"
    return _SUFFIXES.get(Path(path).suffix.lower()) or ("array" if first == "[" else "lines")


def read_cases(path: StrPath) -> list[Case]:
    with open_text(path) as text:
        return parse_cases(path, text)


def read_folder(folder: StrPath) -> list[Case]:
    """Read the files of cases in a folder, but not those in its folders."""
    homes: dict[str, Path] = {}
    cases: list[Case] = []
    with accessing(folder):
        paths = sorted(Path(folder).iterdir())
    for path in paths:
        if path.suffix.lower() in (*_SUFFIXES, *_JSON) and not path.name.startswith("."):
            for case in read_cases(path):
                if (home := homes.setdefault(case.id, path)) != path:
                    raise InvalidInput(f"The id {case.id!r} is in {home} and {path}. Change one.")
                cases.append(case)
    return cases


def parse_cases(path: StrPath, text: io.TextIOBase) -> list[Case]:
    cases: list[Case] = []
    seen: dict[str, int] = {}
    at = Position()
    try:
        for data in _objects(path, text, at):
            cases.append(case := Case.from_json(data))
            if case.id in seen:
                raise InvalidInput(
                    f"The id {case.id!r} is on line {seen[case.id]} too. Change one."
                )
            seen[case.id] = at.line
    except InvalidInput as error:
        message = f"{path}, line {at.line}: {error}"
        raise InvalidDataset(message, metadata={"dataset.line": at.line}) from None
    return cases


def _objects(path: StrPath, text: io.TextIOBase, at: Position) -> Iterator[JsonObject]:
    lines = iter(lambda: text.readline(MAX_LINE + 1), "")
    for first in lines:
        if first.strip("\ufeff \t\n") or len(first) > MAX_LINE:
            break
        at.line += 1
    else:
        return iter(())
    if (form := form_of(path, first)) == "lines":
        return read_lines(chain([first], lines), at)
    whole = "\n" * (at.line - 1) + first.lstrip("\ufeff") + text.read(MAX_FILE)
    if len(whole) > MAX_FILE:
        raise InvalidInput(f"The file has over {MAX_FILE:,} characters. Save it as JSON Lines.")
    at.line = 1
    require_unicode(whole, at)
    if form == "yaml":
        from .yaml_form import read_yaml  # slow to import

        return read_yaml(whole, at)
    return (read_array if form == "array" else read_sheet)(whole, at)
