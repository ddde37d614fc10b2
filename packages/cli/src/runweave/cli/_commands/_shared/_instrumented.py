"""What `run` and `worker` add to a program: telemetry for `--otel`, and printing of causes."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, Unpack

from runweave.core import Outcome, RunOptions, RunweaveError
from runweave.effect import EffectInDoubt
from runweave.ops import Program

from ..._terminal._errors import complain, require_extra

Execute = Callable[..., Awaitable[Outcome[Any]]]


@contextmanager
def instrumented(program: Program, *, otel: bool) -> Iterator[Execute]:
    """Give `program.execute`, which with `otel` exports as the `OTEL_*` variables say."""
    program = _reporting_causes(program)
    if not otel:
        yield program.execute
        return
    require_extra("otlp", "runweave.otel", "opentelemetry", "opentelemetry.sdk")
    from runweave.otel import exporting

    async def execute(values: dict[str, Any], **options: Unpack[RunOptions]) -> Outcome[Any]:
        journal = options.get("journal")
        options["journal"] = telemetry if journal is None else telemetry.journal(journal)
        options["policies"] = (*options.get("policies", ()), telemetry)
        return await program.execute(values, **options)

    with exporting(program.path.stem) as telemetry:
        yield execute


def _reporting_causes(program: Program) -> Program:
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
