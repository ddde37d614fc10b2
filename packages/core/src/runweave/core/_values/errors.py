"""One tree of errors, split by what the caller does next.

RunweaveError
├── InvalidInput            fix the call
├── CapabilityDenied        widen the root's grant
│   └── Escalation
├── BudgetExceeded          raise the limit and run again
├── DeadlineExceeded        run again
├── Cancelled
├── ObservabilityError      fix the journal
├── Waiting                 answer the inbox or let the wait end, and run again
└── StoreError
    ├── NotFound
    ├── Conflict            someone else wrote first
    │   ├── Erased          use another id or key
    │   ├── IdempotencyConflict
    │   ├── InProgress
    │   └── LeaseLost
    ├── CorruptData
    │   └── InvalidPayload
    ├── EncryptionKeyError  give the store's key
    └── StorageError        fix the disk or the database and run again
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, Literal, Self, TypeVar, cast, get_args

T = TypeVar("T")

RetrySafety = Literal[
    "safe",
    "requires_idempotency",
    "unsafe_after_visible_output",
    "unsafe_after_side_effect",
    "unknown",
]
"""Whether the work that raised an error may be tried again. Only `safe` says that it may."""
_SAFETIES = frozenset(get_args(RetrySafety))


class RunweaveError(Exception):
    """The base of every runweave error.

    `message` and `metadata` are safe to store and show: they hold no payload or secret. A subclass
    sets `kind` and `retry` as class attributes and keeps its facts in `metadata` (see `Fact`), so
    that it survives `to_json` and `from_json` whatever its constructor takes.
    """

    kind: str = "invocation"
    retry: RetrySafety = "unknown"

    def __init__(
        self,
        message: str,
        *,
        kind: str | None = None,
        retry: RetrySafety | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        Exception.__init__(self, message)
        self.message = message
        self.metadata: dict[str, Any] = dict(metadata or {})
        for key in self.metadata:
            require_namespace(key, "Error metadata key")
        if kind is not None:
            self.kind = kind
        if retry is not None:
            self.retry = retry if retry in _SAFETIES else "unknown"

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    def to_json(self) -> dict[str, Any]:
        """Give the error as plain JSON. Of its causes, only runweave's own are kept."""
        data: dict[str, Any] = {
            "type": type(self).__name__,
            "kind": self.kind,
            "message": self.message,
            "retry": self.retry,
            "metadata": dict(self.metadata),
        }
        if isinstance(self.__cause__, RunweaveError):
            data["cause"] = self.__cause__.to_json()
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild an error, importing nothing: a type that is not loaded comes back as `cls`."""
        try:
            found = next((c for c in _family(cls) if c.__name__ == data["type"]), cls)
            error = found.__new__(found)
            RunweaveError.__init__(
                error,
                data["message"],
                kind=data["kind"],
                retry=data["retry"],
                metadata=data["metadata"],
            )
            if "cause" in data:
                error.__cause__ = RunweaveError.from_json(data["cause"])
        except (KeyError, TypeError, ValueError):
            raise InvalidPayload("This is not a stored runweave error.") from None
        return cast(Self, error)


def _family(base: type[RunweaveError]) -> Iterator[type[RunweaveError]]:
    yield base
    for child in base.__subclasses__():
        yield from _family(child)


class Fact(Generic[T]):
    """Shows one metadata entry as an attribute of an error; None when it is absent."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __get__(self, error: RunweaveError | None, owner: type) -> T:
        return cast(T, self if error is None else error.metadata.get(self._key))


class InvalidInput(RunweaveError, ValueError):
    """An argument or definition is wrong, and nothing was done."""

    kind = "invalid_input"


class CapabilityDenied(RunweaveError):
    """The run does not hold the capability that the work needs."""

    kind = "capability_denied"
    capability = Fact[str]("capability.id")


class Escalation(CapabilityDenied):
    """A child asked for authority that its parent lacks."""


class BudgetExceeded(RunweaveError):
    """A limit would be passed, or has been. `limit` and `attempted` are exact decimal text.

    `owner` says whose limit it is: the address of the run that was given the budget or, if
    `is_reservation`, of the work for which it was set aside. `Meter.imposes` says whether it is
    one of those above a given run. For the limit of an account, `account` is its name, and `needed`
    is how much the refused work asked for.
    """

    kind = "budget_exceeded"
    resource = Fact[str]("budget.resource")
    limit = Fact[str]("budget.limit")
    attempted = Fact[str]("budget.attempted")
    owner = Fact[str | None]("budget.owner")
    is_reservation = Fact[bool | None]("budget.reservation")
    account = Fact[str | None]("budget.account")
    needed = Fact[str | None]("budget.needed")


class DeadlineExceeded(RunweaveError):
    """The deadline passed before the work ended."""

    kind = "deadline_exceeded"


class Cancelled(RunweaveError):
    """The work was cancelled through runweave, as opposed to through its task."""

    kind = "cancelled"


class ObservabilityError(RunweaveError):
    """The journal refused an event, so no further work starts."""

    kind = "observability"


class StoreError(RunweaveError):
    """The base of all that a store raises."""

    kind = "storage"


class NotFound(StoreError, KeyError):
    """No such execution, checkpoint or inbox item is stored."""

    kind = "not_found"


class Conflict(StoreError):
    """Someone else wrote first, and this write changed nothing."""

    kind = "conflict"


class IdempotencyConflict(Conflict):
    """An id, address or key was used before, for other work.

    `question` is the id of the inbox item by which a person can settle it, if there is one.
    """

    kind = "idempotency_conflict"
    question = Fact[str | None]("conflict.question")


class Erased(Conflict):
    """The run or store-wide key was erased. What it did is unknown, so it may not be done again."""

    kind = "erased"


class InProgress(Conflict):
    """A live owner holds the lease. `until` is when it ends unless renewed, in ISO 8601."""

    kind = "in_progress"
    retry = "safe"
    until = Fact[str | None]("lease.until")


class LeaseLost(Conflict):
    """Another owner has taken the lease, so this one may write no more."""

    kind = "lease_lost"


class CorruptData(StoreError):
    """What is stored cannot be read."""

    kind = "corrupt_data"


class InvalidPayload(CorruptData):
    """A stored record has the wrong kind, an unsupported version or an impossible shape."""

    kind = "invalid_payload"


class EncryptionKeyError(StoreError):
    """A store's key is missing, malformed or wrong, or a key was given for a plain store."""

    kind = "encryption_key"


class StorageError(StoreError):
    """The disk or database failed, is locked or is closed."""


def require_namespace(name: str, what: str) -> None:
    """Raise `InvalidInput` unless `name` has the form `namespace.name`."""
    if not isinstance(name, str) or "." not in name.strip("."):
        raise InvalidInput(f"{what} {name!r} needs a namespace, as in 'myapp.{name}'.")


def error_kind(error: BaseException) -> str:
    """Give the kind under which any exception is recorded, revealing none of its text."""
    if isinstance(error, RunweaveError):
        return error.kind
    return "invocation" if isinstance(error, Exception) else "cancelled"


@contextmanager
def unwrap_lone_error() -> Iterator[None]:
    """Let the only failure of a task group reach the caller as itself."""
    try:
        yield
    except BaseExceptionGroup as group:
        lone: BaseException = group
        while isinstance(lone, BaseExceptionGroup) and len(lone.exceptions) == 1:
            lone = lone.exceptions[0]
        if lone is group:
            raise
    else:
        return
    raise lone  # outside the handler, so that the error keeps its own context


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turn any failure to make sense of stored data into `InvalidPayload`, quoting none of it.

    That includes `InvalidInput`, with which a constructor refuses a stored value. So check a
    caller's own arguments, and call a caller's own code, outside the block.
    """
    try:
        yield
    except StoreError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise InvalidPayload(
            f"{what} is malformed, and was left as it is. Restore it from a backup, or start "
            "over under another id."
        ) from None
