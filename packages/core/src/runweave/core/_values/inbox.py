"""What a run can wait for, and the `Waiting` error that reports it."""

from collections.abc import Iterable
from dataclasses import field, fields
from datetime import datetime
from typing import Literal, Self

from .errors import (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    DeadlineExceeded,
    ObservabilityError,
    RunweaveError,
    StoreError,
)
from .frozen import frozen
from .json import JsonObject

InboxKind = Literal["approval", "question", "in_doubt"]


@frozen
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
    expires: datetime | None = None
    """When an approval that has no answer is refused."""

    def to_json(self) -> JsonObject:
        """Give the item as JSON, content included."""
        data = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "expires"}
        expires = {"expires": self.expires.isoformat()} if self.expires else {}
        return data | {"created": self.created.isoformat()} | expires

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        """Read what `to_json` gave."""
        times: JsonObject = {name: _time(data.get(name)) for name in ("created", "expires")}
        return cls(**(data | times))


@frozen
class Wait:
    """One thing that a run waits for and that is no person's task, such as a time or a signal."""

    id: str
    kind: str
    """`sleep`, `signal`, or a package's own word for what it waits for."""
    execution_id: str
    address: str
    name: str
    """The name of the sleep, the signal or whatever else is waited for."""
    until: datetime | None = None
    """When it ends by itself, if it does."""

    def __str__(self) -> str:
        until = f" until {self.until.isoformat(' ', 'seconds')}" if self.until else ""
        return f"{self.kind} {self.name!r}{until}"

    def to_json(self) -> JsonObject:
        """Give the wait as JSON."""
        data = {f.name: getattr(self, f.name) for f in fields(self)}
        return data | {"until": self.until and self.until.isoformat()}

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        """Read what `to_json` gave."""
        fields: JsonObject = data | {"until": _time(data["until"])}
        return cls(**fields)


def _time(text: str | None) -> datetime | None:
    return None if text is None else datetime.fromisoformat(text)


def earliest_deadline(items: Iterable[InboxItem], waits: Iterable[Wait]) -> datetime | None:
    times = (*(item.expires for item in items), *(wait.until for wait in waits))
    return min(filter(None, times), default=None)


class Waiting(RunweaveError):
    """The work cannot go on until a person has dealt with `items`, or `waits` are over.

    Then run it again.
    """

    kind = "waiting"
    items: tuple[InboxItem, ...] = ()
    waits: tuple[Wait, ...] = ()

    def __init__(
        self,
        items: Iterable[InboxItem] = (),
        message: str | None = None,
        *,
        waits: Iterable[Wait] = (),
    ) -> None:
        self.items = tuple({item.id: item for item in items}.values())
        self.waits = tuple({wait.id: wait for wait in waits}.values())
        super().__init__(
            message or self._describe(), metadata={"inbox.ids": [item.id for item in self.items]}
        )

    def _describe(self) -> str:
        named = [f"{i.kind.replace('_', ' ')} {i.id!r} ({i.subject})" for i in self.items]
        named += map(str, self.waits)
        listed = ", ".join(named[:5]) + (f" and {len(named) - 5} more" if named[5:] else "")
        again = "again with the same store and id."
        if self.waits and not self.items:
            return f"Waiting for: {listed}. When that is over, run {again}"
        return f"Waiting for a person: {listed}. Answer the inbox, then run {again}"

    @staticmethod
    def merge(errors: Iterable["Waiting"]) -> "Waiting":
        """Give one error for all that several siblings wait for."""
        first, *rest = every = list(errors)
        if not rest:
            return first
        waits = (wait for error in every for wait in error.waits)
        return Waiting((item for error in every for item in error.items), waits=waits)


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


def status_after(error: BaseException | None) -> str:
    """Give the status of a run that ended with an error, or with none."""
    if error is None:
        return "completed"
    if isinstance(error, Waiting):
        return "waiting"
    is_failure = isinstance(error, Exception) and not isinstance(error, Cancelled)
    return "failed" if is_failure else "cancelled"
