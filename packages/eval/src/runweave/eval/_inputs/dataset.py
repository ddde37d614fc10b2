"""Cases, and the versioned datasets that hold them."""

import enum
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, Self

from runweave.core import InvalidInput, JsonObject, digest
from runweave.core.extend import Fact, copy_json

from .files import StrPath, accessing, parse_object
from .validation import require_name

_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
MAX_LINE = 16 << 20


class _Absent(enum.Enum):
    ABSENT = enum.auto()

    def __repr__(self) -> str:
        return "ABSENT"


ABSENT: Final = _Absent.ABSENT
"""The `expected` of a case that has no reference, as opposed to the reference `None`."""


class InvalidDataset(InvalidInput):
    """A line of a dataset file is not a case. `line` counts from 1, blank lines included."""

    line = Fact[int]("dataset.line")


@dataclass(frozen=True, slots=True)
class Case:
    """One input, and what a good answer to it is. Both are JSON, and are copied."""

    id: str
    input: Any
    expected: Any = ABSENT
    """The reference, which scorers see and the target never does."""
    tags: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_name(self.id, "A case's id")
        if not isinstance(self.tags, list | tuple):
            raise InvalidInput("A case's tags must be a list of strings.")
        for tag in self.tags:
            require_name(tag, "A tag")
        object.__setattr__(self, "tags", tuple(self.tags))
        object.__setattr__(self, "input", copy_json(self.input, "The input"))
        if self.expected is not ABSENT:
            object.__setattr__(self, "expected", copy_json(self.expected, "The reference"))

    def to_json(self) -> JsonObject:
        """Return the case as a line of a dataset file has it."""
        reference = {} if self.expected is ABSENT else {"expected": self.expected}
        return {"id": self.id, "input": self.input, **reference, "tags": list(self.tags)}

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        """Read what `to_json` gave, raising `InvalidInput` for a missing or unknown field."""
        if unknown := data.keys() - {"id", "input", "expected", "tags"}:
            raise InvalidInput(
                f"The field {min(unknown)[:40]!r} is unknown. Use id, input, expected and tags."
            )
        if missing := {"id", "input"} - data.keys():
            raise InvalidInput(f"The field {min(missing)!r} is missing. Add it.")
        return cls(**data)


class Dataset:
    """A named version of a set of cases, held in id order.

    `digest` is the SHA-256 of the cases, so it tells an edit that kept the version.
    """

    def __init__(self, name: str, version: str, cases: Iterable[Case]) -> None:
        require_name(name, "A dataset's name")
        require_name(version, "A dataset's version")
        self.name: Final = name
        self.version: Final = version
        self.cases: Final = tuple(sorted(cases, key=lambda case: case.id))
        if not self.cases:
            raise InvalidInput(f"The dataset {name!r} has no cases. Add at least one.")
        for case, following in zip(self.cases, self.cases[1:], strict=False):
            if case.id == following.id:
                raise InvalidInput(f"Two cases have the id {case.id!r}. Give each its own.")
        self.digest: Final = digest([case.to_json() for case in self.cases])

    @classmethod
    def load(cls, path: StrPath, *, name: str, version: str) -> Self:
        """Read a JSON Lines file, raising `InvalidDataset` at the first line that is no case.

        A byte-order mark, any line ending and blank lines are accepted. A line has at most
        16,777,216 characters, and a value in it is nested at most 128 deep.
        """
        cases: list[Case] = []
        seen: dict[str, int] = {}
        for number, line in enumerate(_lines(path), 1):
            try:
                if (case := _parse(line)) is None:
                    continue
                if (first := seen.setdefault(case.id, number)) != number:
                    raise InvalidInput(f"The id {case.id!r} is on line {first} too. Change one.")
            except InvalidInput as error:
                raise InvalidDataset(
                    f"{path}, line {number}: {error}", metadata={"dataset.line": number}
                ) from None
            cases.append(case)
        return cls(name, version, cases)

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r} version {self.version!r}, {len(self.cases)} cases>"


def _lines(path: StrPath) -> Iterator[str]:
    import chardet  # slow to import

    with accessing(path), open(path, "rb") as file:
        # JSON Lines is Unicode. Windows PowerShell redirects to UTF-16.
        found = chardet.detect(file.peek(), include_encodings=_UNICODE, no_match_encoding="utf-8")
        with io.TextIOWrapper(file, found["encoding"] or "utf-8", "surrogateescape") as text:
            try:
                yield from iter(lambda: text.readline(MAX_LINE + 1), "")
            except UnicodeError:
                raise InvalidInput(f"{path} is broken UTF-16. Save it as UTF-8.") from None


def _parse(line: str) -> Case | None:
    if len(line.removesuffix("\n")) > MAX_LINE:
        raise InvalidInput(f"It is longer than {MAX_LINE:,} characters. Shorten the case.")
    try:
        line.encode()
    except UnicodeError:
        raise InvalidInput("It is not UTF-8. Save the file as UTF-8.") from None
    line = line.lstrip("\ufeff").rstrip()  # joined files have a mark in the middle
    if line.startswith("["):
        raise InvalidInput("It starts an array. Put each case on a line, as `jq -c '.[]'` does.")
    if line.startswith(("#", "//", "```")):
        raise InvalidInput("JSON Lines has no comments or code fences. Remove this line.")
    return Case.from_json(parse_object(line)) if line else None
