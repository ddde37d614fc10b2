"""Finding out whether a program can resume a run, without acting on anything."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from runweave.core import (
    BudgetExceeded,
    Cancelled,
    DeadlineExceeded,
    InboxItem,
    Store,
    Wait,
    get_execution,
)
from runweave.core.extend import ReadOnly, error_kind

from .._basics.record import ancestors_of, subject_of
from .._ledger.state import Ledger, read_ledger
from .dry_run import DryRun
from .scratch import ScratchStore

_PATIENCE = 30.0
_WOULD_ASK = "A person would be asked: {}"
_NOT_ENTERED = (
    "It stands inside {!r}, {}. The check does not enter that, because it may act. A workflow step "
    "with `resumable=True` is entered."
)


@dataclass(frozen=True, slots=True)
class Checked:
    """What a program would make of an unfinished run."""

    id: str
    verdict: Literal["fits", "changes", "breaks", "unknown"]
    """It `changes` if it would go on, but ask again or leave behind what it now waits for."""
    reason: str = ""
    """A sentence, unless it fits."""
    error: Exception | None = field(default=None, compare=False)
    """What the program raised, unless that only asks a person."""

    @classmethod
    def of_error(cls, id: str, error: Exception) -> "Checked":
        """Describe a run that the program cannot resume."""
        return cls(id, "breaks", str(error) or f"It fails with {error_kind(error)}.", error)


async def check_resume(store: Store, id: str, program: Callable[..., Awaitable[Any]]) -> Checked:
    """Resume a copy of a run, up to its first call with no result or its first open wait.

    `program` takes `RunOptions`, as for `replay`. No model, tool, reconciler or person is asked,
    and `store` is only read. Code outside tools does run, and `is_replaying` is true for it. If it
    tries to write to a store, that is refused, and the verdict is `unknown`. A run that waits
    inside a tool or a step fits only if that function's code is the same as it was.
    """
    with ReadOnly() as block:
        checked = await _resume_copy(store, id, program)
    if block.has_refused:  # even if the program caught that, since it then took another way
        return Checked(id, "unknown", f"It tries to {block.WHAT} outside any tool. {block.ADVICE}")
    return checked


async def _resume_copy(store: Store, id: str, program: Callable[..., Awaitable[Any]]) -> Checked:
    scratch, dry = ScratchStore(store), DryRun()
    waits, before = (await get_execution(scratch, id)).waits, await read_ledger(scratch, id)
    try:
        await program(id=id, store=scratch, policies=[dry], timeout=_PATIENCE)
    except (BudgetExceeded, Cancelled):  # the old code would have ended so too
        return Checked(id, "fits")
    except DeadlineExceeded as error:
        return Checked(id, "unknown", "It did not come to where it had stopped in time.", error)
    except Exception as error:
        for item in _new_questions(before, await read_ledger(scratch, id)):
            if item.id in repr(error):  # which says to answer an item that only the copy has
                return Checked(id, "breaks", _WOULD_ASK.format(item.prompt))
        return Checked.of_error(id, error)
    change = next(_changes(before, await read_ledger(scratch, id), waits, dry), None)
    if change is not None:
        return Checked(id, "changes", change)
    if (unseen := next(_not_entered(before, dry), None)) is not None:
        return Checked(id, "unknown", unseen)
    return Checked(id, "fits")


def _not_entered(before: Ledger, dry: DryRun) -> Iterator[str]:
    """Describe each call that the run has been inside, unless its code is known to be the same."""
    for inner in (*before.calls, *before.questions, *before.waits):
        for path in ancestors_of(inner):
            call, is_same = before.calls.at(path), dry.is_same_code.get(path)
            if path in dry.reached and call is not None and not is_same:
                why = (
                    "whose code at that time is not on record"
                    if is_same is None
                    else "whose code has changed"
                )
                yield _NOT_ENTERED.format(subject_of(call.capability), why)


def _new_questions(before: Ledger, after: Ledger) -> list[InboxItem]:
    return [asked.item for path, asked in after.changes.items() if path not in before.changes]


def _changes(before: Ledger, after: Ledger, waits: tuple[Wait, ...], dry: DryRun) -> Iterator[str]:
    for item in _new_questions(before, after):
        yield _WOULD_ASK.format(item.prompt)
    for path, question in before.questions.items():
        if (now := after.questions.get(path)) and now.item.id != question.item.id:
            yield f"The approval of {question.item.subject!r} would be asked for again."
    awaited = {path: f"the {r.wait.kind} {r.wait.name!r}" for path, r in before.waits.items()}
    awaited = {path: what for path, what in awaited.items() if before.waits[path].wait in waits}
    for path, question in before.unanswered.items():
        item = question.item
        if path not in before.changes and item.subject != "parked":
            what = repr(item.prompt) if item.kind == "question" else f"of {item.subject!r}"
            awaited[path] = f"the {item.kind} {what}"
    for path, what in awaited.items():
        if not any(at in dry.reached or _has_ended(before, at) for at in _and_above(path)):
            instead = f"It would first call {dry.new_call!r}, and might not" if dry.new_call else ""
            yield f"{instead or 'It would no longer'} come to {what}, which it waits for."


def _and_above(path: str) -> tuple[str, ...]:
    return path, *ancestors_of(path)


def _has_ended(ledger: Ledger, path: str) -> bool:
    call = ledger.calls.at(path)
    return bool(call and call.record and call.record.state in ("completed", "failed"))
