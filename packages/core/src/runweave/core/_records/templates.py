"""Stores records that are much alike, as those of an agent's turns are, without repeating them.

    entry     {..., "#rows": [ROW, ...]}            its other keys belong to each of its records
    ROW       {...}                                 a record
              {"#template": N, ...}                 from here on, template N; it is no record
              [N, VALUE, ...]                       template N, with its gaps filled

A template is a record in which the strings "$1", "$2" and so on stand for a row's values. Which
records get one is the writer's choice, and no part of the format.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import compress, count
from typing import Any, Generic, TypeVar

from .._storage.checksums import ROWS
from .._values.json import JsonObject

Layout = TypeVar("Layout", bound=Hashable)

_TEMPLATE = "#template"

_WHOLE_AT_FIRST = 3  # a template costs more than it saves unless several records follow it
_MOST_KINDS = 256
WIDEST, _DEEPEST, _LONGEST = 32, 5, 100  # a larger part of a record always stays in its row
_CONSTANTS = frozenset({int, bool, type(None)})  # equal floats may differ, as 0.0 and -0.0 do


class _Template:
    """An object or list of a template, with its places sorted by what they hold."""

    __slots__ = ("_constants", "_gaps", "_inner", "_keys", "pattern", "size")

    def __init__(self, pattern: Any) -> None:
        self.pattern = pattern
        self._keys = list(pattern) if type(pattern) is dict else None
        self._constants: list[tuple[Any, Any]] = []
        self._gaps: list[tuple[Any, int]] = []
        self._inner: list[tuple[Any, _Template]] = []
        for place, part in enumerate(pattern) if self._keys is None else pattern.items():
            if type(part) in (dict, list):
                self._inner.append((place, _Template(part)))
            elif type(part) is str and part.startswith("$"):
                self._gaps.append((place, int(part[1:])))
            else:
                self._constants.append((place, part))
        self.size: int = len(self._gaps) + sum(inner.size for _, inner in self._inner)
        """The number of gaps."""

    def match(self, value: Any, row: list[Any]) -> bool:
        """Say whether a value fits, and put in `row` what it has in the gaps."""
        if type(value) is not type(self.pattern) or len(value) != len(self.pattern):
            return False
        if self._keys and list(value) != self._keys:
            return False
        for place, constant in self._constants:
            if type(found := value[place]) is not type(constant) or found != constant:
                return False
        for place, number in self._gaps:
            row[number] = value[place]
        for place, inner in self._inner:
            if not inner.match(value[place], row):
                break
        else:
            return True
        return False

    def fill(self, row: list[Any]) -> Any:
        value = self.pattern.copy()
        for place, number in self._gaps:
            value[place] = row[number]
        for place, inner in self._inner:
            value[place] = inner.fill(row)
        return value


def _common(old: Any, new: Any, gaps: Iterator[int], depth: int = _DEEPEST) -> Any:
    """Give a pattern of what two values share, with a gap wherever they differ."""
    kind = type(new)
    if kind is type(old):
        can_stay = len(new) <= _LONGEST and new[:1] != "$" if kind is str else kind in _CONSTANTS
        if can_stay and old == new:
            return new
        if kind in (dict, list) and depth and len(old) == len(new) <= WIDEST:
            if kind is list:
                return [_common(a, b, gaps, depth - 1) for a, b in zip(old, new, strict=True)]
            if list(old) == list(new):
                return {key: _common(old[key], new[key], gaps, depth - 1) for key in new}
    return f"${next(gaps)}"


class _Kind:
    __slots__ = ("last", "number", "seen", "template")

    def __init__(self, number: int) -> None:
        self.number, self.seen = number, 0
        self.last: JsonObject = {}  # a record, or the template's pattern
        self.template: _Template | None = None


class RowWriter:
    """Turns one writer's records into rows, which must all be stored, and in order."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}

    def rows(self, record: JsonObject, like: Hashable) -> list[Any]:
        """Give the rows for a record. Those with the same keys and `like` share a template."""
        if (kind := self._kinds.get(key := (like, *record))) is None:
            if len(self._kinds) == _MOST_KINDS:
                self._kinds.clear()
            kind = self._kinds[key] = _Kind(len(self._kinds))
        if (template := kind.template) is not None:
            if template.match(record, row := [kind.number] * (template.size + 1)):
                return [row]
        elif kind.seen < _WHOLE_AT_FIRST or len(record) > WIDEST:
            kind.last, kind.seen = record, kind.seen + 1
            return [record]
        kind.last = _common(kind.last, record, count(1))
        template = kind.template = _Template(kind.last)
        template.match(record, row := [kind.number] * (template.size + 1))
        return [{_TEMPLATE: kind.number, **kind.last}, row]


class _FlatKind:
    __slots__ = ("constants", "is_constant", "is_gap", "last", "number", "seen", "types")

    def __init__(self, number: int) -> None:
        self.number, self.seen = number, 0
        self.last: list[Any] = []  # a record's values, or the template's
        self.is_constant: list[bool] = []

    def generalize(self, values: list[Any]) -> None:
        """Leave a gap in the template wherever `values` differ from it."""
        gaps = count(1)
        self.last = [_common(old, new, gaps, 0) for old, new in zip(self.last, values, strict=True)]
        self.is_gap = [type(part) is str and part[:1] == "$" for part in self.last]
        self.is_constant = [not is_gap for is_gap in self.is_gap]
        self.constants = list(compress(values, self.is_constant))
        self.types = list(map(type, self.constants))


class FlatRowWriter(Generic[Layout]):
    """A `RowWriter` for records that come as a layout and a list of values, which is quicker.

    `build` makes the record of these, and is called only for one that no template fits.
    """

    def __init__(self) -> None:
        self._kinds: dict[Layout, _FlatKind] = {}

    def rows(
        self, layout: Layout, values: list[Any], build: Callable[[Layout, list[Any]], JsonObject]
    ) -> list[Any]:
        """Give the rows for a record. Those with the same layout share a template."""
        if (kind := self._kinds.get(layout)) is None:
            if len(self._kinds) == _MOST_KINDS:
                self._kinds.clear()
            kind = self._kinds[layout] = _FlatKind(len(self._kinds))
        if kind.is_constant:
            found = list(compress(values, kind.is_constant))
            if found == kind.constants and list(map(type, found)) == kind.types:
                return [[kind.number, *compress(values, kind.is_gap)]]
        elif kind.seen < _WHOLE_AT_FIRST:
            kind.last, kind.seen = values, kind.seen + 1
            return [build(layout, values)]
        kind.generalize(values)
        template = {_TEMPLATE: kind.number, **build(layout, kind.last)}
        return [template, [kind.number, *compress(values, kind.is_gap)]]


class RowReader:
    """Turns a stream's entries into records. It must be given them all, from the first."""

    def __init__(self) -> None:
        self._templates: dict[int, _Template] = {}

    def records(self, entries: Iterable[JsonObject]) -> list[JsonObject]:
        """Give the records of the next entries. Call it within `parsing`."""
        records = []
        for entry in entries:
            if ROWS not in entry:
                records.append(entry)
                continue
            shared = entry.copy()
            for row in shared.pop(ROWS):
                if type(row) is list:
                    record = self._templates[row[0]].fill(row)
                elif _TEMPLATE in row:
                    pattern = row.copy()
                    number = pattern.pop(_TEMPLATE)
                    self._templates[number] = _Template(pattern)
                    continue
                else:
                    record = row.copy()
                record.update(shared)
                records.append(record)
        return records
