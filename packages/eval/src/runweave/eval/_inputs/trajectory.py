"""What a target did in one trial, as scorers see it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from runweave.core import JsonObject, Usage

from .calls import Call

if TYPE_CHECKING:
    from runweave.model import Message


@dataclass(frozen=True, slots=True)
class Approval:
    """An approval or a question. `subject` is the tool's name, or the kind of question."""

    kind: Literal["approval", "question"]
    subject: str
    prompt: str = field(repr=False)
    details: Any = field(repr=False)
    answer: str | None = field(repr=False)
    """None if nobody answered."""
    approved: bool


@dataclass(frozen=True, slots=True)
class Trajectory:
    """What a target did. A scorer gets it by naming a parameter `trajectory`."""

    calls: Sequence[Call] = ()
    """Every call but those to models, at any depth, in the order in which they began."""
    approvals: Sequence[Approval] = ()
    transcripts: Mapping[str, Sequence["Message"]] = field(default_factory=dict, repr=False)
    """Each agent's messages by its path, which is empty for an agent that is the target."""
    usage: Usage = field(default_factory=Usage)
    unmeasured: Sequence[str] = ()
    """Those of `tokens`, `cost`, `turns` and `tool_calls` for which `usage` is no measurement."""

    @property
    def transcript(self) -> tuple["Message", ...]:
        """The messages of all its agents, one agent after another in the order that they began."""
        return tuple(message for messages in self.transcripts.values() for message in messages)

    @property
    def effects(self) -> tuple[Call, ...]:
        """The writes that were carried out, whether for real or by a stand-in."""
        return tuple(c for c in self.calls if c.writes and c.status in ("completed", "failed"))

    def to_json(self) -> JsonObject:
        """Return all of it as JSON, content included."""
        return {
            "calls": [asdict(c) | {"spans": list(map(list, c.spans))} for c in self.calls],
            "approvals": [asdict(approval) for approval in self.approvals],
            "transcripts": [[p, [m.to_json() for m in ms]] for p, ms in self.transcripts.items()],
            "usage": self.usage.to_json(),
            "unmeasured": list(self.unmeasured),
        }

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        """Read what `to_json` gave."""
        from runweave.model import Message

        return cls(
            tuple(Call(**c | {"spans": tuple(map(tuple, c["spans"]))}) for c in data["calls"]),
            tuple(Approval(**approval) for approval in data["approvals"]),
            {path: tuple(map(Message.from_json, said)) for path, said in data["transcripts"]},
            Usage.from_json(data["usage"]),
            tuple(data["unmeasured"]),
        )
