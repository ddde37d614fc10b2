"""The header of the stream `run:ID`, which holds an execution's state after its last commit."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from .._limits.budget import Budget, Usage
from .._storage.checksums import FORMAT, Chain, require_format
from .._storage.protocol import Header
from .._values.errors import parsing
from .._values.inbox import Wait
from .._values.json import JsonObject
from .journal import run_stream

ENDED = ("completed", "failed", "cancelled")


@dataclass(slots=True)
class Summary:
    """What a resume or a listing needs to know of an execution, without reading its entries."""

    name: str = ""
    run: str | None = None
    """The id of the root run of the last invocation."""
    limits: Budget = field(default_factory=Budget)
    usage: Usage = field(default_factory=Usage)
    reserved: Usage = field(default_factory=Usage)
    forfeited: Usage = field(default_factory=Usage)
    """The part of `usage` that was reserved for work whose real usage is unknown."""
    control: int = 0
    """How many entries of the control stream have been handled."""
    time: int = 0
    """The last time given to an event, in microseconds."""
    accounts: bool = False
    """Whether any child has a budget of its own."""
    waits: tuple[Wait, ...] = ()
    wakes_at: datetime | None = None

    @classmethod
    def of(cls, header: Header) -> Self:
        what, stored = f"The execution {execution_of(header)!r}", header.summary
        Chain.of(header)  # checks it
        require_format(stored, what)
        with parsing(what):
            wakes_at = stored.get("wakes_at")
            return cls(
                name=stored["name"],
                run=stored["run"],
                limits=Budget.from_json(stored["limits"]),
                usage=Usage.from_json(stored["usage"]),
                reserved=Usage.from_json(stored["reserved"]),
                forfeited=Usage.from_json(stored.get("forfeited", {})),
                control=int(stored["control"]),
                time=int(stored["time"]),
                accounts=bool(stored.get("accounts")),
                waits=tuple(map(Wait.from_json, stored.get("waits", ()))),
                wakes_at=None if wakes_at is None else datetime.fromisoformat(wakes_at),
            )

    def to_json(self) -> JsonObject:
        stored = {
            "v": FORMAT,
            "control": self.control,
            "name": self.name,
            "run": self.run,
            "limits": self.limits.to_json(),
            "usage": self.usage.to_json(),
            "reserved": self.reserved.to_json(),
            "time": self.time,
        }
        rare: JsonObject = {"forfeited": self.forfeited.to_json(), "accounts": self.accounts}
        if self.waits or self.wakes_at:
            rare["waits"] = [wait.to_json() for wait in self.waits]
            rare["wakes_at"] = self.wakes_at and self.wakes_at.isoformat()
        return stored | {key: value for key, value in rare.items() if value}


def execution_of(header: Header) -> str:
    return header.stream.removeprefix(run_stream(""))
