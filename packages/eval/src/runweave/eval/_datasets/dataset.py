"""Versioned sets of cases."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Final, Self

from runweave.core import InvalidInput, digest

from .._inputs.case import Case
from .._inputs.files import StrPath
from .._inputs.validation import require_name
from .reading import read_cases, read_folder


class Dataset:
    """A named version of a set of cases, held in id order."""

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

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the cases, which tells an edit that kept the version."""
        return digest([case.to_json() for case in self.cases])

    @classmethod
    def load(cls, path: StrPath, *, name: str | None = None, version: str = "1") -> Self:
        """Read JSON Lines, a JSON array, a `.csv`, `.tsv`, `.yaml` or `.yml` file, or a folder.

        `name` is by default the file's, without its suffix. Raises `InvalidDataset` at the first
        line that is no case. A line of JSON Lines has at most 16,777,216 characters, a file of
        another form 67,108,864, and a value is nested at most 128 deep.
        """
        if os.path.isdir(path):
            return cls(
                Path(path).resolve().name if name is None else name, version, read_folder(path)
            )
        return cls(Path(path).stem if name is None else name, version, read_cases(path))

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r} version {self.version!r}, {len(self.cases)} cases>"
