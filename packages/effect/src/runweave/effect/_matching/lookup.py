"""Reading a live execution's effects."""

from runweave.core import Run

from .._basics.record import EffectRecord, subject_of
from .invocation import Invocation


async def effects_of(run: Run) -> list[EffectRecord]:
    """Give the execution's effects so far, oldest first. They are live records: only read them."""
    return (await Invocation.of(run)).ledger.effects


async def find_effect(run: Run, name: str) -> EffectRecord | None:
    """Give the record at `name` below the run's address, if there is one. Only read it."""
    invocation = await Invocation.of(run)
    path = invocation.matcher.path_of(run, name)
    invocation.claims.notice(path)
    return invocation.ledger.by_path.get(path)


async def writes_below(run: Run, name: str) -> list[tuple[str, object]]:
    """Give the name and input of each write under `name` that may have acted, oldest first."""
    invocation = await Invocation.of(run)
    writes = invocation.ledger.writes_below(invocation.matcher.path_of(run, name))
    return [(subject_of(call.capability), call.input) for call in writes]
