"""What the host passes to a tool beside the model's arguments."""

from typing import Annotated, Any, TypeAlias, TypeVar

from runweave.core import Run
from runweave.effect import Answer, EffectCall, ask

T = TypeVar("T")

STATE = object()

State: TypeAlias = Annotated[T, STATE]
"""Marks a parameter that the host supplies and no model sees, as in `db: State[Database]`.

Its value comes from `tool.bind(db=...)`, or else is the run's nearest policy of that type, or
else the parameter's default.
"""


class ToolContext:
    """One attempt at a call. A tool gets it by annotating a parameter with this type."""

    __slots__ = ("attempt", "cancellation", "invocation_id", "key", "run", "run_id")

    def __init__(self, call: EffectCall, run: Run) -> None:
        self.run = run
        """A child run at the call's address, with the caller's grant, for work inside the tool."""
        self.run_id = call.run_id
        """The id of the run that made the call."""
        self.invocation_id = call.invocation_id
        self.attempt = call.attempt
        self.key = call.key
        """The idempotency key to send on, which is the same for every attempt."""
        self.cancellation = call.cancellation
        """Cancelling it stops this call alone. A thread should poll `cancellation.cancelled`."""

    @property
    def deadline(self) -> float | None:
        """When the call must have ended, on the run's monotonic clock."""
        return self.cancellation.deadline

    async def ask(self, prompt: str, *, subject: str = "general", **details: Any) -> Answer:
        """Give a person's answer. Until there is one, the run ends as waiting.

        The tool is then entered again from its top, so ask before acting.
        """
        name = self.run.unique("question")
        return await ask(self.run, name, prompt, subject=subject, details=details)
