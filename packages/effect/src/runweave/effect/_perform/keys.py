"""Store-wide keys. Each has an execution of its own, to which its users' ledgers point."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from runweave.core import GRACE, Execution, LeaseLost, Leasing, Run, StoreError, Waiting, digest

from .._basics.record import Call, subject_of
from .._ledger.late import report_late_writes
from .._ledger.writer import Book


def key_execution(call: Call) -> str:
    return f"key-{digest([call.capability, call.key])[:32]}"


@asynccontextmanager
async def open_key(run: Run, own: Book, call: Call) -> AsyncIterator[Book]:
    """Hold the lease on the execution that `call.key_execution` names, and give its book."""
    id, name = call.key_execution or "", subject_of(call.capability)
    execution = Execution(id, run.store, run.cancellation.child(), kind="key", after=run.execution)
    await execution.open(run.id, name=name, policy=run.policy(Leasing))
    status, book = "failed", None
    try:
        book = await Book.read(execution)
        book.take_over()
        yield book
        status = "completed"
    except Waiting:
        status = "waiting"
        raise
    finally:
        if book is not None:
            _note_ending(own, book, call)
        try:
            await execution.close(status)
        finally:
            if book is not None and isinstance(execution.cancellation.reason, LeaseLost):
                with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
                    await report_late_writes(book, own.execution_id)


def point_to_key(own: Book, call: Call) -> None:
    """Store, ahead of any attempt, that a call's record is kept under its key."""
    if call.path not in own.open_keys:
        own.write_call(call)


def _note_ending(own: Book, book: Book, call: Call) -> None:
    stored, last = own.calls.get(call.path), book.effects[-1] if book.effects else None
    if last is None or (stored and stored.key_execution and call.path not in own.open_keys):
        return
    point_to_key(own, call)
    if last.state != "started":
        acted = book.may_have_acted(book.call_of[-1]) or last.state == "completed"
        own.write({"t": "ended", "path": call.path, "acted": acted})
