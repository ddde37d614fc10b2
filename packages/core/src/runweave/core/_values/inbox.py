"""Inbox items, and the `Waiting` error that reports them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from .errors import (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    DeadlineExceeded,
    ObservabilityError,
    RunweaveError,
    StoreError,
)
from .json import JsonObject

InboxKind = Literal["approval", "question", "in_doubt"]


@dataclass(frozen=True, slots=True)
class InboxItem:
    """One thing that waits for a person."""

    id: str
    kind: InboxKind
    execution_id: str
    address: str
    """Where in the execution it arose, as in `ticket-77/turn-3/call-1`."""
    subject: str
    """The name of the tool or model, or the kind of question."""
    prompt: str = field(repr=False)
    details: JsonObject = field(repr=False)
    """What is being answered. For an approval or an effect in doubt, `input` is its arguments."""
    created: datetime

    def to_json(self) -> JsonObject:
        """Give the item as JSON, content included."""
        data = {name: getattr(self, name) for name in self.__slots__}
        return data | {"created": self.created.isoformat()}


class Waiting(RunweaveError):
    """The work cannot go on until a person has dealt with `items`; then run it again."""

    kind = "waiting"
    items: tuple[InboxItem, ...] = ()

    def __init__(self, items: Iterable[InboxItem], message: str | None = None) -> None:
        self.items = tuple({item.id: item for item in items}.values())
        named = [f"{i.kind.replace('_', ' ')} {i.id!r} ({i.subject})" for i in self.items[:5]]
        more = f" and {len(self.items) - 5} more" if len(self.items) > 5 else ""
        super().__init__(
            message
            or f"Waiting for a person: {', '.join(named)}{more}. Answer the inbox, then run again "
            "with the same store and id.",
            metadata={"inbox.ids": [item.id for item in self.items]},
        )

    @staticmethod
    def merge(errors: Iterable["Waiting"]) -> "Waiting":
        """Give one error for all that several siblings wait for."""
        first, *rest = errors
        return Waiting(item for error in (first, *rest) for item in error.items) if rest else first


_RUN_ENDING_ERRORS = (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    DeadlineExceeded,
    ObservabilityError,
    StoreError,
    Waiting,
)


def single_ending_error(group: ExceptionGroup[Exception]) -> Exception | None:
    """Give the one error that a group stands for, if it holds only those that end a run."""
    found = [
        single_ending_error(e) if isinstance(e, ExceptionGroup) else e for e in group.exceptions
    ]
    if not all(isinstance(error, _RUN_ENDING_ERRORS) for error in found):
        return None
    waits = [error for error in found if isinstance(error, Waiting)]
    return next((error for error in found if error not in waits), None) or Waiting.merge(waits)
