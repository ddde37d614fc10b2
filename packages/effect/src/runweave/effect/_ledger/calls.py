"""The calls of a ledger. An agent's are told by their paths alone, and are described on demand."""

from collections.abc import Iterator, Mapping

from .._basics.record import Call, EffectRecord
from .entries import read_call

Stored = Call | EffectRecord
"""A call, or a record that says all there is to say of its call."""


class Calls(Mapping[str, Call]):
    """Every stored call by its path, oldest first."""

    __slots__ = ("_described", "_ends", "_of_effects", "by_label", "stored")

    def __init__(self) -> None:
        self.stored: dict[str, Stored] = {}
        self.by_label: dict[tuple[str, ...], Call] = {}
        """It may lack a call whose label is only its own path."""
        self._of_effects: dict[int, Call] = {}  # by number, unless that is the record's own
        self._described: dict[int, Call] = {}
        self._ends: dict[int, int] = {}  # `Call.ended` of those that are yet to be described

    def __getitem__(self, path: str) -> Call:
        return self.describe(self.stored[path])

    def __contains__(self, path: object) -> bool:
        return path in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def at(self, path: str) -> Call | None:
        """Do as `get` does, without an exception on the way."""
        return None if (stored := self.stored.get(path)) is None else self.describe(stored)

    def of(self, record: EffectRecord) -> Call:
        """Give the call that a record now belongs to."""
        return self._of_effects.get(record.number) or self.describe(record)

    def describe(self, stored: Stored) -> Call:
        if isinstance(stored, Call):
            return stored
        if (call := self._described.get(stored.number)) is None:
            said = {"kind": stored.kind, "capability": stored.capability, "effect": stored.effect}
            call = read_call(said | {"input": stored.input}, stored.path)
            call.record, call.ended = stored, self._ends.pop(stored.number, None)
            self._described[stored.number] = call
            if (label := call.label) is not None:
                self.by_label.setdefault(label, call)
        return call

    def add(self, call: Call, of: EffectRecord | None = None) -> None:
        """File a call, and with `of`, make it the one that a record belongs to."""
        self.stored[call.path] = call
        if (label := call.label) is not None:
            self.by_label[label] = call
        if of is not None:
            self._of_effects[of.number] = call

    def end(self, number: int, offset: int) -> None:
        """Note the offset of the entry that gave an effect its result."""
        if (call := self._of_effects.get(number) or self._described.get(number)) is not None:
            call.ended = offset
        else:
            self._ends[number] = offset
