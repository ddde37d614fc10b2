"""Reading a live execution's effects."""

from collections.abc import Callable

from runweave.core import Run

from .._basics.record import EffectRecord, subject_of
from .invocation import Invocation


async def effects_of(run: Run) -> list[EffectRecord]:
    """Give the execution's effects so far, oldest first. They are live records: only read them."""
    return (await Invocation.of(run)).ledger.effects


async def find_effect(run: Run, name: str) -> EffectRecord | None:
    """Give the record at `name` below the run's address, if there is one. Only read it."""
    return (await effect_finder(run))(name)


async def effect_finder(run: Run) -> Callable[[str], EffectRecord | None]:
    """Give `find_effect` for one run as a plain function, for a caller with many names."""
    invocation = await Invocation.of(run)
    path_of, notice = invocation.matcher.path_of, invocation.claims.notice

    def find(name: str) -> EffectRecord | None:
        notice(path := path_of(run, name))
        return invocation.ledger.by_path.get(path)

    return find


async def writes_below(run: Run, name: str) -> list[tuple[str, object]]:
    """Give the name and input of each write under `name` that may have acted, oldest first."""
    invocation = await Invocation.of(run)
    writes = invocation.ledger.writes_below(invocation.matcher.path_of(run, name))
    return [(subject_of(call.capability), call.input) for call in writes]
