"""What a worker is asked to run: the program, its input and its limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

from runweave.core import Budget, InvalidInput, JsonObject, RunOptions, digest
from runweave.core.extend import canonical_json, copy_json, require_labels

# Every other run option is JSON, and is stored and passed on as it is.
_NOT_STORED = {"run", "store", "grant", "journal", "policies", "clock", "ids"}
_OWN = {"id", "budget", "timeout", "approved_by", "key"}


class StartOptions(TypedDict, total=False):
    """What is stored with a run besides its input."""

    budget: Budget | None
    """By default a resume keeps the budget that it had. `Budget()` lifts that."""
    timeout: float | None
    """Seconds from the start, queueing and retries included, and anew from each waking."""
    key: str | None
    """Whose run it is, such as a customer's. Keys take turns, and each can have a limit."""
    approved_by: str | None
    """Approve all that asks for approval, under this name. Questions still wait."""
    account: str | None
    """The account to spend from, which must exist. A resume keeps it."""
    labels: Mapping[str, str] | None
    """Labels by which to find the run. A resume keeps them."""
    metadata: Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Submission:
    """One request to run a program under an id."""

    program: str
    input: Any
    time: float
    budget: Budget | None = None
    """None keeps the execution's stored one."""
    timeout: float | None = None
    approved_by: str | None = None
    key: str | None = None
    options: JsonObject = field(default_factory=dict)
    """The other run options."""
    is_screened: bool = False
    """Whether the input is what an agent's `on_input` made of the text, or None for a refusal."""
    original: str | None = None
    """Sixteen bits of a digest of the input that a guard has rewritten. They tell a repeated start
    from another, and are too few to give away a card number or a key."""

    @classmethod
    def of(cls, program: str, input: Any, time: float, options: Mapping[str, Any]) -> Self:
        """Make one, refusing what would otherwise fail on a worker, out of the caller's sight."""
        _check(options)
        others = {k: v for k, v in options.items() if k not in _OWN and v is not None}
        others = {k: dict(v) if isinstance(v, Mapping) else v for k, v in others.items()}
        return cls(
            program,
            copy_json(input, "The input"),
            time,
            **{name: options.get(name) for name in _OWN - {"id"}},
            options=copy_json(others, "An option"),
            is_screened=False,
        )

    def screened(self, input: Any) -> Self:
        """Give it with what a guard made of its input."""
        original = None if input == self.input else self._original()
        return replace(self, input=input, is_screened=True, original=original)

    def _original(self) -> str:
        return self.original or digest(self.input)[:4]

    def after(self, earlier: "Submission") -> Self:
        """Give it with the input of an earlier one, if a guard made both from the same text."""
        if self.is_screened and earlier.is_screened and self.is_same_work(earlier):
            return replace(self, input=earlier.input, original=earlier.original)
        return self

    def is_same_work(self, other: "Submission") -> bool:
        """Say whether both name the same program and input, before or after a guard saw it."""
        if self.program != other.program:
            return False
        is_rewritten = self.is_screened and bool(self.original or other.original)
        is_same_text = is_rewritten and self._original() == other._original()
        return is_same_text or canonical_json(self.input) == canonical_json(other.input)

    def is_same(self, other: "Submission") -> bool:
        """Say whether both ask for the same in every way, if at different times."""
        ours, theirs = (each.to_json() | {"time": None} for each in (self, other))
        return canonical_json(ours) == canonical_json(theirs)

    def to_json(self) -> JsonObject:
        """Give the fields of the entry that stores it."""
        return {
            "task_queue": self.program,
            "input": self.input,
            "time": self.time,
            "budget": None if self.budget is None else self.budget.to_json(),
            "timeout": self.timeout,
            "approved_by": self.approved_by,
            "key": self.key,
            "options": self.options,
        } | ({"screened": True, "original": self.original} if self.is_screened else {})

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        """Undo `to_json`."""
        return cls(
            data["task_queue"],
            data["input"],
            data["time"],
            None if data["budget"] is None else Budget.from_json(data["budget"]),
            data["timeout"],
            data["approved_by"],
            data.get("key"),
            data.get("options", {}),
            data.get("screened", False),
            data.get("original"),
        )


def _check(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - _OWN - (RunOptions.__optional_keys__ - _NOT_STORED):
        name = min(unknown)
        advice = " It cannot be stored with a run: set it where the worker is made."
        raise TypeError(f"Unexpected keyword argument {name!r}.{advice * (name in _NOT_STORED)}")
    id, timeout, by = options.get("id"), options.get("timeout"), options.get("approved_by")
    if not (id is None or (is_name(id) and len(id) <= 256)):
        raise InvalidInput("An execution id must be printable text of 1 to 256 characters.")
    if not (timeout is None or (isinstance(timeout, int | float) and 0 <= timeout < math.inf)):
        raise InvalidInput("`timeout` is a number of seconds, zero or more.")
    if not isinstance(options.get("budget"), Budget | None):
        raise InvalidInput("`budget` is a `Budget`, such as `Budget(tokens=20_000)`.")
    if not (by is None or is_name(by)):
        raise InvalidInput("`approved_by` is the name of who approves, as text.")
    if not (options.get("key") is None or is_name(options["key"])):
        raise InvalidInput("`key` is printable text. Convert a number with str().")
    if not isinstance(options.get("metadata"), Mapping | None):
        raise InvalidInput("`metadata` is a dict.")
    require_labels(options.get("labels"))


def is_name(text: object) -> bool:
    return isinstance(text, str) and text.isprintable() and bool(text.strip())


def require_name(name: str, what: str) -> str:
    """Give a name back, or raise `InvalidInput` if no program, queue or schedule can have it."""
    if not (is_name(name) and len(name) <= 200):
        raise InvalidInput(f"{what} must be printable text of 1 to 200 characters.")
    return name
