"""`runweave run --otel`. Without the flag, nothing of OpenTelemetry is imported."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Unpack

from runweave.core import Outcome, RunOptions
from runweave.ops import Program

from ..._terminal._errors import require_extra

if TYPE_CHECKING:
    from runweave.otel import Telemetry


@contextmanager
def traced(program: Program, wanted: bool) -> Iterator[Program]:
    """Give a program that exports as the `OTEL_*` variables say, or if not `wanted` the same."""
    if not wanted:
        yield program
        return
    require_extra("otlp", "runweave.otel", "opentelemetry", "opentelemetry.sdk")
    from runweave.otel import exporting

    with exporting(program.path.stem) as telemetry:
        same = {field.name: getattr(program, field.name) for field in fields(Program)}
        yield _Traced(**same, telemetry=telemetry)


@dataclass(frozen=True)
class _Traced(Program):
    telemetry: "Telemetry"

    async def execute(
        self, values: Mapping[str, Any], **options: Unpack[RunOptions]
    ) -> Outcome[Any]:
        journal, telemetry = options.get("journal"), self.telemetry
        options["journal"] = telemetry if journal is None else telemetry.journal(journal)
        options["policies"] = (*options.get("policies", ()), telemetry)
        return await super().execute(values, **options)
