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
from typing import Any

from .._storage.checksums import ROWS
from .._values.json import JsonObject

_TEMPLATE = "#template"

_WHOLE_AT_FIRST = 3  # a template costs more than it saves unless several records follow it
_MOST_KINDS = 256
WIDEST, _DEEPEST, _LONGEST = 32, 4, 100  # a larger part of a record always stays in its row
_CONSTANTS = frozenset({int, bool, type(None)})  # equal floats may differ, as 0.0 and -0.0 do


class _Common:
    """What two objects with the same keys, or two lists of one length, have in common."""

    __slots__ = ("_constants", "_inner", "_is_constant", "_is_gap", "_keys", "_types", "pattern")

    def __init__(self, old: Any, new: Any, gaps: Iterator[int], depth: int = _DEEPEST) -> None:
        # Tuples and bytes, since the collector soon stops looking at those, and a run has many.
        self._keys = tuple(new) if type(new) is dict else None
        self._is_constant, self._is_gap = bytearray(len(new)), bytearray(len(new))
        self.pattern = new.copy()
        """The same as a template: with a gap wherever they differ."""
        inner = []
        for at, place in enumerate(self._keys or range(len(new))):
            before, part = old[place], new[place]
            if (kind := type(part)) is type(before):
                if kind in _CONSTANTS or (kind is str and len(part) <= _LONGEST):
                    if before == part and not (kind is str and part.startswith("$")):
                        self._is_constant[at] = True
                        continue
                elif depth and _have_same_places(before, part):
                    inner.append(place)
                    continue
            self._is_gap[at], self.pattern[place] = True, f"${next(gaps)}"
        self._constants = tuple(compress(new.values() if self._keys else new, self._is_constant))
        self._types = tuple(map(type, self._constants))
        self._inner: tuple[tuple[Any, _Common], ...] = ()
        for place in inner:  # last, since a row has their gaps after these
            self._inner += ((place, common := _Common(old[place], new[place], gaps, depth - 1)),)
            self.pattern[place] = common.pattern

    def match(self, value: Any, row: list[Any]) -> bool:
        """Say whether a value fits, and add to `row` what it has in the gaps."""
        if self._keys is None:
            if type(value) is not list or len(value) != len(self._is_gap):
                return False
            parts: Iterable[Any] = value
        elif type(value) is dict and tuple(value) == self._keys:
            parts = value.values()
        else:
            return False
        if self._constants:
            found = (*compress(parts, self._is_constant),)
            if found != self._constants or (*map(type, found),) != self._types:
                return False
        row += compress(parts, self._is_gap)
        for place, inner in self._inner:
            if not inner.match(value[place], row):
                break
        else:
            return True
        return False


def _have_same_places(old: Any, new: Any) -> bool:
    if type(new) is dict:
        return len(new) <= WIDEST and list(old) == list(new)
    return type(new) is list and len(old) == len(new) <= WIDEST


class _Kind:
    __slots__ = ("common", "last", "number", "seen")

    def __init__(self, number: int) -> None:
        self.number, self.seen = number, 0
        self.last: Any = None  # a record's values, or the template's
        self.common: _Common | None = None


class RowWriter:
    """Turns one writer's records into rows, which must all be stored, and in order."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}

    def rows(
        self, like: Any, values: Any, build: Callable[[Any, Any], JsonObject] | None = None
    ) -> list[Any]:
        """Give the rows for a record. Those with one `like` have the same keys, and one template.

        `values` is the record, or a list from which `build(like, values)` makes it. That is quicker
        to match, and is built only if no template fits.
        """
        if (kind := self._kinds.get(like)) is None:
            if len(self._kinds) == _MOST_KINDS:
                self._kinds.clear()
            kind = self._kinds[like] = _Kind(len(self._kinds))
        if kind.common is not None:
            if kind.common.match(values, row := [kind.number]):
                return [row]
        elif kind.seen < _WHOLE_AT_FIRST:
            kind.last, kind.seen = values, kind.seen + 1
            return [values if build is None else build(like, values)]
        common = kind.common = _Common(kind.last, values, count(1))
        common.match(values, row := [kind.number])
        kind.last = common.pattern
        template = kind.last if build is None else build(like, kind.last)
        return [{_TEMPLATE: kind.number, **template}, row]


class _Template:
    """A stored template. Its objects and lists are numbered from the outermost, which is 0."""

    __slots__ = ("_gaps", "_inner", "_pattern")

    def __init__(self, pattern: JsonObject) -> None:
        self._pattern = pattern
        # Each begins with the number of an object or list, and a place in it.
        self._gaps: list[tuple[int, Any, int]] = []
        self._inner: list[tuple[int, Any, Any]] = []
        found: list[Any] = [pattern]
        for outer, value in enumerate(found):  # which grows meanwhile
            for place, part in value.items() if type(value) is dict else enumerate(value):
                if type(part) in (dict, list):
                    self._inner.append((outer, place, part))
                    found.append(part)
                elif type(part) is str and part.startswith("$"):
                    self._gaps.append((outer, place, int(part[1:])))

    def fill(self, row: list[Any]) -> JsonObject:
        copies = [self._pattern.copy()]
        for outer, place, part in self._inner:
            copies[outer][place] = copy = part.copy()
            copies.append(copy)
        for outer, place, number in self._gaps:
            copies[outer][place] = row[number]
        return copies[0]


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
