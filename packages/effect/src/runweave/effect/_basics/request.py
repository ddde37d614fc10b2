"""What is asked of an effect, what its handler is told, and what comes back."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from runweave.core import Capability, InvalidInput, JsonObject, Run
from runweave.core.extend import Cancellation, EffectId, InvocationId, RunId

from .record import Arguments

EffectKind = Literal["model", "tool", "agent", "step", "extension"]


@dataclass(slots=True)
class EffectRequest:
    """An action on the outside world, and how to recognise it after a restart.

    It is recognised by `name`, its place below the run's address, and by `key`, the caller's own
    word for it, such as an order number. With neither, it is recognised by its capability and
    input.
    """

    capability: Capability
    input: Any = field(default=None, repr=False)
    """JSON. It is stored, and asking again with other input raises `IdempotencyConflict`."""
    _: KW_ONLY
    kind: EffectKind = "tool"
    """Model calls and steps need no grant: the budget bounds one, and its own effects the other."""
    name: str | None = None
    key: str | None = field(default=None, repr=False)
    scope: Literal["execution", "store"] = "execution"
    """Where `key` holds. A store-wide key outlives the execution that used it."""
    approval: bool = False
    """Whether a person must approve this capability and input first."""
    resumable: bool = False
    """Whether the handler is durable itself, so that it is entered again and never in doubt."""
    arguments: Arguments | None = field(default=None, repr=False, compare=False)
    """The validated form of `input`, which an approval shows and binds."""
    key_from_input: bool = False
    """Whether `key` is worked out from `input`, so that equal input means the same work."""
    approval_expires: float | None = None
    """The seconds after which an approval that has no answer is refused."""
    editor: "Editor | None" = field(default=None, repr=False, compare=False)
    """Lets the person who approves change `input`. The handler's `call.request` has the result."""
    whole_input: Any = field(default=None, repr=False, compare=False)
    """The JSON of which `input` is only a digest, for interceptors. It is not stored."""
    result_schema: JsonObject | None = field(default=None, repr=False, compare=False)
    """The JSON Schema of a result that a person may give, if it is a write and comes into doubt."""
    code: object = field(default=None, repr=False, compare=False)
    """The program's function that the handler calls. A digest of it is stored if it waits."""


class Editor(Protocol):
    """Validates the changes that a person makes to a request's arguments."""

    @property
    def schema(self) -> JsonObject:
        """The JSON Schema of the arguments, against which an edit is first checked."""

    def edited(self, changes: JsonObject) -> EffectRequest:
        """Give the request with those arguments replaced, or raise a `RunweaveError`."""


@dataclass(slots=True)
class EffectCall:
    """One attempt at an effect, as its handler or reconciler sees it."""

    id: EffectId
    """The same for every attempt."""
    request: EffectRequest
    key: str = field(repr=False)
    """The idempotency key to send on: the request's own, or else its address."""
    attempt: int
    run_id: RunId
    cancellation: Cancellation
    """Below the run's, with its deadline. Cancelling it interrupts this attempt alone."""
    _ids: Callable[[], str] = field(repr=False)
    _invocation_id: str | None = None
    _lingering: "asyncio.Future[Any] | None" = None
    path: str = ""
    """Where work inside it belongs: pass it to `Run.child` as `at`."""
    _inner_errors: list[BaseException] = field(default_factory=list, repr=False)
    """What the handler's own calls have raised. That one is `safe` says nothing of the handler."""

    @staticmethod
    def current() -> "EffectCall | None":
        """Give the attempt whose handler the calling code is in, if there is one."""
        return CURRENT.get()

    def _is_inner(self, error: object) -> bool:
        """Say whether an error came from one of the handler's own calls."""
        return any(error is inner for inner in self._inner_errors)

    @property
    def invocation_id(self) -> InvocationId:
        """Different for every attempt."""
        self._invocation_id = self._invocation_id or self._ids()
        return InvocationId(self._invocation_id)

    def hold_until(self, work: "asyncio.Future[Any]") -> None:
        """Keep the effect started and leased while `work`, a thread say, outlives the handler."""
        self._lingering = work


CURRENT: ContextVar[EffectCall | None] = ContextVar("runweave.effect_call", default=None)

Handler = Callable[[EffectCall], Awaitable[Any]]


@dataclass(slots=True)
class EffectResult:
    """A completed effect. `output` is the caller's own copy."""

    id: EffectId
    output: Any = field(repr=False)
    replayed: bool
    """Whether the output came from the record, and the handler was not called."""


def repeating_run(what: str, id: str | None) -> Run | None:
    """Give the durable run whose resumes go through the calling code again, if there is one.

    There, only an `id` tells a repeat of the call `what` from a new one, so it must have one.
    """
    run, call = Run._durable_around(), CURRENT.get()
    if run is None or (call is not None and not call.request.resumable):
        return None
    if id is None:
        raise InvalidInput(
            f"`{what}` has no id, and is called outside any tool in the durable run "
            f"{run.execution.id!r}, so every resume would repeat it. Give it an `id=` that is "
            "the same on every resume, or call it inside a tool."
        )
    return run


@contextmanager
def outside_any_run() -> Iterator[None]:
    """Mark a block, and the tasks that it starts, as no part of the run or call around it."""
    run, call = Run._DURABLE.set(None), CURRENT.set(None)
    try:
        yield
    finally:
        CURRENT.reset(call)
        Run._DURABLE.reset(run)
