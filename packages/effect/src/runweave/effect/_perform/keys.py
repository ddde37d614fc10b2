"""Store-wide keys. Each has an execution of its own, to which its users' ledgers point."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from runweave.core import Erased, LeaseLost, Leasing, Run, StoreError, Waiting, digest
from runweave.core.extend import GRACE, Execution

from .._basics.record import Call, subject_of
from .._ledger.late import report_late_writes
from .._ledger.writer import LedgerWriter


def key_execution(run: Run, call: Call) -> str:
    """Name the execution of a call's key, which is private to the run's account if it has one."""
    account = [] if run.account is None else [run.account]
    return f"key-{digest([call.capability, call.key, *account])[:32]}"


@asynccontextmanager
async def open_key(run: Run, own: LedgerWriter, call: Call) -> AsyncIterator[LedgerWriter]:
    """Hold the lease on the execution that `call.key_execution` names, and give its ledger."""
    id, name = call.key_execution or "", subject_of(call.capability)
    execution = Execution(id, run.store, run.cancellation.child(), kind="key", after=run.execution)
    try:
        await execution.open(run.id, name=name, policy=run.policy(Leasing))
    except Erased:
        raise Erased(
            f"{name!r} was called with this key before, and that record was erased, so the call is "
            "neither repeated nor replayed. For new work, use another key."
        ) from None
    status, ledger = "failed", None
    try:
        ledger = await LedgerWriter.read(execution)
        ledger.take_over()
        yield ledger
        status = "completed"
    except Waiting:
        status = "waiting"
        raise
    finally:
        if ledger is not None:
            _note_ending(own, ledger, call)
        try:
            await execution.close(status)
        finally:
            if ledger is not None and isinstance(execution.cancellation.reason, LeaseLost):
                with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
                    await report_late_writes(ledger, own.execution_id)


def point_to_key(own: LedgerWriter, call: Call) -> None:
    """Store, ahead of any attempt, that a call's record is kept under its key."""
    if call.path not in own.open_keys:
        own.write_call(call)


def _note_ending(own: LedgerWriter, ledger: LedgerWriter, call: Call) -> None:
    stored, last = own.calls.at(call.path), ledger.effects[-1] if ledger.effects else None
    if last is None or (stored and stored.key_execution and call.path not in own.open_keys):
        return
    point_to_key(own, call)
    if last.state != "started":
        acted = ledger.may_have_acted(ledger.calls.of(last)) or last.state == "completed"
        own.write({"t": "ended", "path": call.path, "acted": acted})
