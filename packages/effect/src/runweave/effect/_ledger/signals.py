"""The signals that an execution was sent and has yet to take. No I/O."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from runweave.core import JsonObject, Wait


@dataclass(slots=True, eq=False, repr=False)
class Signal:
    id: str
    value: Any
    time: datetime


class Signals:
    def __init__(self) -> None:
        self._kept: defaultdict[str, dict[str, Signal]] = defaultdict(dict)
        self._taken: set[tuple[str, str]] = set()

    def add(self, entry: JsonObject) -> None:
        name, id = entry["name"], entry["id"]
        if (name, id) not in self._taken:
            time = datetime.fromtimestamp(entry["time"], UTC)
            self._kept[name].setdefault(id, Signal(id, entry["value"], time))

    def take(self, name: str, id: str) -> None:
        self._taken.add((name, id))
        self._kept[name].pop(id, None)

    def unread(self) -> list[str]:
        """Name the signals that no wait has taken."""
        return [name for name, kept in self._kept.items() if kept]

    def next_for(self, wait: Wait) -> Signal | None:
        """Give the oldest signal with a wait's name, whether or not it came in time."""
        return next(iter(self._kept[wait.name].values()), None) if wait.kind == "signal" else None
