"""What effects raise, and the ways for a handler to say how it failed."""

from typing import Any

from runweave.core import (
    CorruptData,
    InboxItem,
    InvalidInput,
    JsonObject,
    NotFound,
    RunweaveError,
    Waiting,
)
from runweave.core.extend import dump_json
from runweave.core.store import load_entry


class EffectInDoubt(Waiting):
    """An effect started but recorded no result, so it may or may not have happened."""

    kind = "in_doubt"
    retry = "unsafe_after_side_effect"

    def __init__(self, item: InboxItem) -> None:
        super().__init__(
            [item],
            f"{item.subject!r} at {item.address} started but recorded no result. Check whether it "
            f"happened, then resolve {item.id!r} before resuming.",
        )


class ApprovalDenied(RunweaveError):
    """A person refused the effect, and it did not run. `reply` is what they said."""

    kind = "approval_denied"
    reply = ""

    def __init__(self, message: str, *, reply: str = "") -> None:
        super().__init__(message)
        self.reply = reply


class Withdrawn(NotFound):
    """An inbox item no longer waits, and never had a reply."""


class SignalTimeout(RunweaveError, TimeoutError):
    """No signal came within the `timeout` of `wait_for`."""

    kind = "signal_timeout"


class ReconciliationError(RunweaveError):
    """A reconciler raised, so the effect is still in doubt."""

    kind = "reconciliation"


class EffectFailed(RunweaveError):
    """Raised by a handler to end its effect as failed: `error` is stored, raised and replayed.

    With `frees_key`, the failure belongs to the effect's address alone, and its key can be tried
    again from another.
    """

    def __init__(self, error: RunweaveError, *, frees_key: bool = False) -> None:
        super().__init__(error.message)
        self.error = error
        self.frees_key = frees_key


class EffectAbandoned(RunweaveError):
    """Raised by a handler that may be entered again: `error` is raised, and nothing is in doubt."""

    def __init__(self, error: RunweaveError) -> None:
        super().__init__(error.message, kind=error.kind)
        self.error = error


class Unstorable(InvalidInput):
    """A handler's output is not JSON. It ended well, so whatever it does has happened."""


class OutcomeUnknown(RunweaveError):
    """Raised by a handler that cannot tell whether it acted: the caller gets `EffectInDoubt`."""


def as_stored(error: JsonObject) -> JsonObject:
    """Give an error's `to_json` as it reads back, since a program's metadata may not be JSON.

    A `Decimal` or a date becomes text, and a value that has no JSON form becomes None.
    """
    stored = error | {"metadata": {k: _as_json(v) for k, v in error["metadata"].items()}}
    return stored | {"cause": as_stored(error["cause"])} if "cause" in error else stored


def _as_json(value: object) -> Any:
    try:
        return load_entry(dump_json({"value": value}))["value"]
    except (TypeError, ValueError, CorruptData):
        return None
