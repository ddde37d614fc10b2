"""What an execution has done, with what is kept for it in other executions."""

from contextlib import suppress
from dataclasses import replace
from heapq import merge

from runweave.core import CorruptData, Store

from .._basics.record import EffectRecord
from .state import late_id, read_ledger


async def list_effects(store: Store, execution_id: str) -> list[EffectRecord]:
    """Give the stored effects of an execution, oldest first.

    Those under store-wide keys that it has used are among them, at the paths of its own calls.
    """
    ledger = await read_ledger(store, execution_id)
    keyed: dict[str, EffectRecord] = {}
    for call in ledger.calls.values():
        if call.key_execution is not None:
            for record in (await read_ledger(store, call.key_execution)).effects:
                keyed.setdefault(record.id, replace(record, path=call.path, named=True))
    return list(merge(ledger.effects, keyed.values(), key=lambda record: record.time))


async def linked_executions(store: Store, execution_id: str) -> list[str]:
    """Name the other executions that may hold an execution's content, and outlive its deletion.

    They are those of its store-wide keys, unless its record is damaged, and of its late writes.
    """
    linked = {late_id(execution_id)}
    with suppress(CorruptData):
        calls = (await read_ledger(store, execution_id)).calls.values()
        linked |= {call.key_execution for call in calls if call.key_execution is not None}
    return sorted(linked)
