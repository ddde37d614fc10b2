"""What the host passes to a tool beside the model's arguments."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from runweave.core import Run
from runweave.effect import Answer, EffectCall, ask

from ._step import run_step

T = TypeVar("T")


class ToolContext:
    """One attempt at a tool call. A tool gets it by annotating a parameter with this type."""

    __slots__ = ("_call", "attempt", "cancellation", "invocation_id", "key", "run", "run_id")

    def __init__(self, call: EffectCall, run: Run) -> None:
        self._call = call
        self.run = run
        """A child run at the call's address, with the caller's grant, for work inside the tool."""
        self.run_id = call.run_id
        """The id of the run that made the call."""
        self.invocation_id = call.invocation_id
        self.attempt = call.attempt
        self.key = call.key
        """The idempotency key to pass to an outside service. It is the same for every attempt."""
        self.cancellation = call.cancellation
        """Cancelling it stops this call alone. A thread should poll `cancellation.cancelled`."""

    @property
    def deadline(self) -> float | None:
        """When the call must have ended, on the run's monotonic clock."""
        return self.cancellation.deadline

    async def ask(self, prompt: str, *, subject: str = "general", **details: Any) -> Answer:
        """Ask a person and return the answer. Until there is one, the run ends as waiting.

        Once answered, the tool runs again from the start, so put earlier work in a `step`.
        """
        return await ask(self.run, None, prompt, subject=subject, details=details)

    @overload
    async def step(self, name: str, work: Callable[[], Awaitable[T]]) -> T: ...
    @overload
    async def step(self, name: str, work: Callable[[], T]) -> T: ...
    async def step(self, name: str, work: Callable[[], Any]) -> Any:
        """Run part of the tool's work once. If the tool runs again, return the stored result.

        `name` identifies the step within this call. The result is JSON, or of the type that `work`
        is annotated with. A plain function runs in a thread. A step that is interrupted, or raises
        anything but a `ToolError`, is in doubt.
        """
        return await run_step(self.run, self._call, name, work)
