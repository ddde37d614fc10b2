"""How an attempt at a job ended, as an entry of the job's stream."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from runweave.core import Cancelled, InboxItem, JsonObject, Outcome, RunweaveError, Usage, Wait
from runweave.core.extend import Codec, copy_json

from .funds import Shortfall


@dataclass(frozen=True, slots=True)
class Ending:
    """A result, an error, or what the run waits for."""

    status: str
    """waiting, completed, failed or cancelled."""
    usage: Usage = field(default_factory=Usage)
    output: Any = None
    error: JsonObject | None = None
    inbox: tuple[InboxItem, ...] = ()
    waits: tuple[Wait, ...] = ()
    wakes_at: float | None = None
    needs: tuple[str, ...] = ()
    """The inbox items that had no reply when the attempt began."""
    heard: int = 0
    """The control stream's length when the attempt began."""
    parked: str | None = None
    told: tuple[str, ...] = ()
    """The inbox items that the application's hook has been told of."""
    remind_at: float | None = None
    """When to call the hook again, if it failed."""
    shortfall: Shortfall | None = None
    """The account that could not pay for its next call."""
    packed: Any = None
    """The result as its type packs it, if that is not `output`."""

    @classmethod
    def of_outcome(cls, outcome: Outcome[Any]) -> Self:
        """Describe a run that completed or waits."""
        if outcome.status != "waiting":
            return cls(outcome.status, outcome.usage, _json(outcome.output), inbox=outcome.inbox)
        at = outcome.wakes_at.timestamp() if outcome.wakes_at else None
        return cls("waiting", outcome.usage, inbox=outcome.inbox, waits=outcome.waits, wakes_at=at)

    @classmethod
    def of_error(cls, error: RunweaveError) -> Self:
        """Describe a run that raised."""
        status = "cancelled" if isinstance(error, Cancelled) else "failed"
        return cls(status, error=error_json(error))

    @property
    def timer(self) -> float | None:
        """The earlier of its two times, if it has any."""
        return min((at for at in (self.wakes_at, self.remind_at) if at is not None), default=None)

    def outcome(self, id: str) -> Outcome[Any]:
        """Give what the run gave, or raise what it raised."""
        if self.error is not None:
            raise RunweaveError.from_json(self.error)
        return Outcome(
            id=id,
            status=self.status,
            usage=self.usage,
            inbox=self.inbox,
            waits=self.waits,
            _output=self.output,
        )

    def to_json(self) -> JsonObject:
        """Give the entry, without the fields that are empty."""
        fields = {
            "error": self.error,
            "inbox": [item.to_json() for item in self.inbox],
            "waits": [wait.to_json() for wait in self.waits],
            "wakes_at": self.wakes_at,
            "needs": list(self.needs),
            "heard": self.heard,
            "parked": self.parked,
            "told": list(self.told),
            "remind_at": self.remind_at,
            "shortfall": self.shortfall and asdict(self.shortfall),
            "packed": self.packed,
        }
        entry = {"t": self.status, "usage": self.usage.to_json(), "output": self.output}
        return entry | {name: value for name, value in fields.items() if value}

    @classmethod
    def from_json(cls, entry: JsonObject) -> Self:
        """Undo `to_json`."""
        return cls(
            entry["t"],
            Usage.from_json(entry.get("usage", {})),
            entry.get("output"),
            entry.get("error"),
            tuple(map(InboxItem.from_json, entry.get("inbox", ()))),
            tuple(map(Wait.from_json, entry.get("waits", ()))),
            entry.get("wakes_at"),
            tuple(entry.get("needs", ())),
            int(entry.get("heard", 0)),
            entry.get("parked"),
            tuple(entry.get("told", ())),
            entry.get("remind_at"),
            Shortfall(**entry["shortfall"]) if "shortfall" in entry else None,
            entry.get("packed"),
        )


def _json(value: object) -> Any:
    return copy_json(Codec.to_json(value, fallback=str), "The result")


def error_json(error: RunweaveError) -> Any:
    try:
        return _json(error.to_json())
    except ValueError:  # an ending that cannot be stored would be retried for ever
        return {k: v for k, v in error.to_json().items() if k != "cause"} | {"metadata": {}}
