"""What `run`, `fork` and `worker` share: the flags of a run, and reporting its errors."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import wraps
from typing import Any

from cyclopts import Group, Parameter

from runweave.core import Budget, RunweaveError
from runweave.effect import EffectInDoubt
from runweave.ops import Program

from ..._terminal._errors import UsageError, complain
from ._command import DEFAULT_STORE, JsonFlag, StoreFlag, Switch
from ._limits import Unlimited, with_flags

flag = Program.flag


@Parameter(name="*", group=Group("Options of runweave run", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Options:
    store: StoreFlag = DEFAULT_STORE
    id: str | None = None
    """The run to start or resume. By default it is derived from the file and its flags."""
    fresh: Switch = False
    """Forget this run and start over. Refused while an effect is in doubt."""
    yes: Switch = False
    """Approve all that asks for approval."""
    max_cost: Decimal | Unlimited | None = None
    """The most US dollars that the run may spend, over all its resumes, or `unlimited`. A resume
    keeps the last limit given."""
    max_tokens: int | Unlimited | None = None
    """The most tokens that the run may use, over all its resumes, or `unlimited`. A resume keeps
    the last limit given."""
    timeout: float | None = None
    """The most seconds that this invocation may take."""
    otel: Switch = False
    """Export traces and metrics by OTLP, as the OTEL_* variables say."""
    temporal: str | None = None
    """Have a `runweave worker` run it, through the Temporal server at this HOST:PORT."""
    task_queue: str | None = None
    """With --temporal, the workers' task queue. By default the file's name without `.py`."""
    detach: Switch = False
    """With --temporal, return as soon as the run is submitted."""
    json: JsonFlag = False

    def __post_init__(self) -> None:
        if self.temporal is None and (self.detach or self.task_queue is not None):
            raise UsageError("--detach and --task-queue need --temporal.")
        if self.temporal is not None and self.otel:
            raise UsageError("With --temporal, give --otel to `runweave worker`.")
        for name in ("max_cost", "max_tokens", "timeout"):
            limit = getattr(self, name)
            if limit not in (None, "unlimited") and not 0 <= float(limit) < float("inf"):
                raise UsageError(f"{flag(name)} takes a number, zero or more.")
        if (id := self.id) is not None and not (id.strip() and id.isprintable() and len(id) <= 256):
            raise UsageError("--id takes printable text of 1 to 256 characters.")

    def budget(self, stored: Budget) -> Budget | None:
        return with_flags(stored, cost=self.max_cost, tokens=self.max_tokens)


def reporting_causes(program: Program) -> Program:
    """Make the program print the exception that left an effect in doubt, which is not stored."""

    @wraps(program.main)
    async def main(*arguments: Any, **values: Any) -> Any:
        try:
            return await program.main(*arguments, **values)
        except EffectInDoubt as doubt:
            cause = doubt.__cause__
            while isinstance(cause, RunweaveError):
                cause = cause.__cause__
            if isinstance(cause, Exception):
                complain(cause, program.path)
            raise

    return replace(program, main=main)
