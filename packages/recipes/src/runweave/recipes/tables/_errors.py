"""What the table reader raises, and how its messages name a place and an option."""

import shlex
from dataclasses import dataclass
from decimal import Decimal

from runweave.core import InvalidInput
from runweave.core.extend import Fact


class TableError(InvalidInput):
    """A file cannot be read as a table. The message may quote a cell's first 40 characters."""

    kind = "unreadable_table"
    file = Fact[str]("table.file")
    line = Fact[int | None]("table.line")


class AmbiguousTable(TableError):
    """A file can be read in more than one way, and `option` settles it."""

    kind = "ambiguous_table"
    option = Fact[str]("table.option")


@dataclass(frozen=True, slots=True)
class Messages:
    """Builds the errors for one file. With `flags`, options are shown as command flags."""

    file: str
    flags: bool = False
    unit: str = "line"
    """What the file is counted in: a workbook has rows."""

    def option(self, name: str, *values: object) -> str:
        """Spell the choices of a file's option, or of a field's, such as `date_order`."""
        if self.flags:
            return " or ".join(f"--{name.replace('_', '-')} {shlex.quote(str(v))}" for v in values)
        field, _, keyword = ("", "", name) if name == "header_line" else name.rpartition("_")
        choices = " or ".join(f"{keyword}={_literal(value)}" for value in values)
        return f"{choices} on the field {field!r}" if field else choices

    def error(self, line: int | None, text: str) -> TableError:
        return TableError(self._at(line, text), metadata=self._facts(line))

    def ambiguous(self, line: int, text: str, option: str, *choices: object) -> AmbiguousTable:
        return AmbiguousTable(
            self._at(line, f"{text} Settle it with {self.option(option, *choices)}."),
            metadata=self._facts(line) | {"table.option": option},
        )

    def _at(self, line: int | None, text: str) -> str:
        return f"{self.file}, {self.unit} {line}: {text}" if line else f"{self.file}: {text}"

    def _facts(self, line: int | None) -> dict[str, object]:
        return {"table.file": self.file, "table.line": line}


def _literal(value: object) -> str:
    return str(value) if isinstance(value, Decimal) else repr(value)


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else f"{cell[:40]}...")
