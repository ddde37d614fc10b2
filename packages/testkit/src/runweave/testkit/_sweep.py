"""The crash sweep: kill a program at every write, resume it, and check what came of it."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from runweave.core import (
    HARMLESS,
    Append,
    Budget,
    Fact,
    Grantable,
    InboxItem,
    MemoryStore,
    NotFound,
    Outcome,
    Run,
    RunweaveError,
    Store,
    Usage,
    canonical_json,
    execute,
    get_execution,
    load_entry,
)
from runweave.effect import Inbox, Recovery, list_effects

from ._faults import CrashingStore

__all__ = ["SweepFailed", "SweepReport", "crash_sweep"]

_ID = "sweep"
_MAX_ROUNDS = 1000
_AS_THE_COMMAND_DOES = (Recovery(retry_safe=True, retry_models=True),)


class SweepFailed(RunweaveError, AssertionError):
    """A crash just `when` ("before" or "after") the write numbered `write` broke a promise."""

    kind = "sweep_failed"
    write = Fact[int]("sweep.write")
    when = Fact[str]("sweep.when")


@dataclass(frozen=True, slots=True)
class SweepReport:
    """What a sweep that passed has covered."""

    writes: int
    completed: int
    """The crashes after which a resume gave the clean result."""
    in_doubt: int
    """The crashes after which a resume stopped, with an effect in doubt in the inbox."""


async def crash_sweep(
    program: Callable[[Run], Awaitable[Any]],
    *,
    actions: list[Any] | None = None,
    answer: Callable[[InboxItem], str] = lambda item: "yes",
    grant: Iterable[Grantable] | None = None,
    budget: Budget | None = None,
    policies: Iterable[object] = _AS_THE_COMMAND_DOES,
) -> SweepReport:
    """Run `program` cleanly, then again with a crash just before and just after each store write.

    Raises `SweepFailed`, naming the write, if after resuming an effect ran twice, usage is
    understated, or the result differs and no doubt is reported. The program must behave the same
    each time, so give a scripted model `respond=` and not a queue.

    `actions` is the list to which your fakes append each thing that they do to the world. The sweep
    empties it before each trial, and with it also catches what happens outside any tool. `answer`
    replies to approvals and questions. `grant` defaults to what the program declares with `needs`.
    """
    held = getattr(program, "capabilities", ()) if grant is None else grant
    sweep = _Sweep(
        program, [] if actions is None else actions, answer, (*held,), budget, (*policies,)
    )
    clean, writes = await sweep.rehearse()
    tally = Counter(
        [
            await sweep.trial(clean, number, when)
            for number in range(1, writes + 1)
            for when in ("before", "after")
        ]
    )
    return SweepReport(writes, tally["completed"], tally["waiting"])


@dataclass(frozen=True, slots=True)
class _Ending:
    outcome: Outcome[Any]
    deeds: Counter[str]
    """Each writing effect on record, and each action that the fakes saw."""


@dataclass(frozen=True, slots=True)
class _Sweep:
    program: Callable[[Run], Awaitable[Any]]
    actions: list[Any]
    answer: Callable[[InboxItem], str]
    grant: tuple[Grantable, ...]
    budget: Budget | None
    policies: tuple[object, ...]

    async def rehearse(self) -> tuple[_Ending, int]:
        self.actions.clear()
        counter = CrashingStore(store := MemoryStore())
        clean = await self._finish(counter, store)
        _ = clean.outcome.output  # a program that is in doubt without any crash raises here
        return clean, len(counter.writes)

    async def trial(self, clean: _Ending, number: int, when: Literal["before", "after"]) -> str:
        self.actions.clear()
        doomed = CrashingStore(store := MemoryStore(), at=number, when=when)
        with suppress(Exception):  # whatever it makes of dying; the resume is what counts
            await self._finish(doomed, store)
        known, cause = Usage(), None
        with suppress(NotFound):
            known = (await get_execution(store, _ID)).usage
        try:
            ending = await self._finish(store, store)
            if not (problem := await _judge(clean, ending, known, store)):
                return ending.outcome.status
        except Exception as error:
            problem, cause = f"resuming raised {type(error).__name__}: {error}", error
        held = _describe(doomed.writes[-1]) if doomed.crashed else "never reached"
        raise SweepFailed(
            f"After a crash just {when} write {number} ({held}), {problem}",
            metadata={"sweep.write": number, "sweep.when": when},
        ) from cause

    async def _finish(self, through: Store, store: Store) -> _Ending:
        """Run, and answer what it asks, until it completes or only doubt is left."""
        for _ in range(_MAX_ROUNDS):
            outcome = await execute(
                self.program,
                store=through,
                id=_ID,
                grant=self.grant,
                budget=self.budget,
                policies=self.policies,
            )
            if not (asked := [item for item in outcome.inbox if item.kind != "in_doubt"]):
                break
            for item in asked:
                await Inbox(store).answer(item.id, self.answer(item), by="sweep")
        deeds = Counter(
            f"the effect {record.capability} with {canonical_json(record.input)}"
            for record in await list_effects(store, _ID)
            if record.kind == "tool"
            and record.effect not in HARMLESS
            and record.state != "abandoned"
        )
        return _Ending(outcome, deeds + Counter(f"the action {done!r}" for done in self.actions))


async def _judge(clean: _Ending, ending: _Ending, known: Usage, store: Store) -> str | None:
    outcome = ending.outcome
    for deed in ending.deeds - clean.deeds:
        return f"{deed} ran {ending.deeds[deed]} times, and {clean.deeds[deed]} in a clean run."
    completed = outcome.status == "completed"
    for floor in (known, clean.outcome.usage) if completed else (known,):
        for resource, least in floor.to_json().items():
            found = outcome.usage.to_json().get(resource, 0)
            if resource != "duration" and Decimal(found) < Decimal(least):
                return (
                    f"usage is understated: {resource} is {found}, and at least {least} was spent."
                )
    if not completed:
        listed = {item.id for item in await Inbox(store).items() if item.kind == "in_doubt"}
        reported = outcome.inbox and all(item.id in listed for item in outcome.inbox)
        return None if reported else "it waits, but the inbox does not show that as doubt."
    for deed in clean.deeds - ending.deeds:
        return f"it completed, but {deed} was lost."
    if outcome.output != clean.outcome.output:
        return f"the result is {outcome.output!r}, and {clean.outcome.output!r} in a clean run."
    return None


def _describe(write: Sequence[Append]) -> str:
    """Say what a write holds, by its effects if it has any and otherwise by its streams."""
    entries = [load_entry(row) for part in write if part.kind == "effects" for row in part.rows]
    steps = [f"{e['t']} {e['path']}" if "path" in e else f"{e['t']} #{e['n']}" for e in entries]
    return ", ".join(steps or [part.stream for part in write])
