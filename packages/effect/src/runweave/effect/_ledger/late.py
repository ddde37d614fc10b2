"""Reporting the writes of an owner that had lost its lease, and so could not store their ends."""

from contextlib import suppress

from runweave.core import Conflict, JsonObject
from runweave.core.extend import seal
from runweave.core.store import Append

from .._basics.record import EffectRecord, subject_of
from .._basics.traits import is_write
from .state import KIND, late_id, stream_of
from .writer import LedgerWriter


async def report_late_writes(ledger: LedgerWriter, execution_id: str) -> None:
    """Put each write of `ledger` whose end is not stored in the inbox of an execution."""
    execution, stream = ledger.execution, stream_of(late_id(execution_id))
    records = [
        ledger.effects[number]
        for number, commit in ledger.attempted.items()
        if commit is None or not execution.is_durable(commit)
    ]
    late = [
        _report(ledger, record, execution_id)
        for record in records
        if is_write(record.kind, record.effect) and not record.resumable
        if ledger.may_have_acted(ledger.calls.of(record))
    ]
    while late and (store := execution.store) is not None:
        header = await store.header(stream)
        length = header.length if header else 0
        with suppress(Conflict):
            append = Append(stream, length, late, kind=KIND, root=execution_id, status="open")
            await store.append([await seal(store, append)])
            return


def _report(ledger: LedgerWriter, record: EffectRecord, execution_id: str) -> JsonObject:
    subject = subject_of(record.capability)
    ended = "completed" if record.state == "completed" else "may have acted"
    details = {"effect_id": record.id, "attempt": record.attempts, "state": record.state}
    return {
        "v": 2,
        "t": "asked",
        "path": f"{record.id}/{record.attempts}",
        "about": execution_id,
        "address": ledger.address(record.path),
        "time": ledger.execution.clock.time(),
        "kind": "question",
        "subject": "late_write",
        "prompt": f"{subject} {ended} in a process that had lost the run to another, so it may "
        "have happened twice. Check, then answer with a note to close this.",
        "details": details | {"key": record.key, "input": record.input, "output": record.output},
    }
