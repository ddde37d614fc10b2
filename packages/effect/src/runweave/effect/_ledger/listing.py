"""What an execution has done, with what is kept for it in other executions."""

from contextlib import suppress
from dataclasses import field, replace
from heapq import merge
from typing import Any

from runweave.core import CorruptData, Store
from runweave.core.extend import frozen

from .._basics.record import EffectRecord
from .state import KIND, late_id, read_ledger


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


@frozen
class CallRecord:
    """An effect that a run asked for."""

    path: str
    kind: str
    capability: str
    input: Any = field(repr=False)
    """What the run asked for, before any edit by whoever approved it."""
    record: EffectRecord | None
    """None if it never started, as when its approval was refused."""


async def list_calls(store: Store, execution_id: str) -> list[CallRecord]:
    """Give an execution's effects as it asked for them, with those that were refused."""
    ledger = await read_ledger(store, execution_id)
    made = [(ledger.calls.of(record), record) for record in ledger.effects]
    found = [CallRecord(c.path, c.kind, c.capability, c.input, record) for c, record in made]
    for call in ledger.calls.values():
        if call.record is None and call.kind not in ("child", "question", "wait"):
            keyed = call.key_execution and (await read_ledger(store, call.key_execution)).effects
            record = keyed[-1] if keyed else None
            found.append(CallRecord(call.path, call.kind, call.capability, call.input, record))
    places = {path: place for place, path in enumerate(ledger.calls)}
    return sorted(found, key=lambda call: places[call.path])


async def open_executions(
    store: Store, *, before: int | None = None, limit: int | None = None
) -> list[tuple[str, int]]:
    """List the executions that may have inbox items, newest first: each id, and its `before`."""
    headers = await store.headers(kind=KIND, status="open", before=before, limit=limit)
    return [(header.root or "", header.position) for header in headers]


async def list_signals(store: Store, execution_id: str) -> list[tuple[str, bool, Any]]:
    """Give each ended wait for a signal: its name, whether one came in time, and its value."""
    waits = (await read_ledger(store, execution_id)).waits.values()
    ended = [(r.wait.name, r.ending) for r in waits if r.wait.kind == "signal" and r.ending]
    return [(name, "signal" in ending, ending.get("value")) for name, ending in ended]


async def linked_executions(store: Store, execution_id: str) -> list[str]:
    """Name the other executions that may hold an execution's content, and outlive its deletion.

    They are those of its store-wide keys, unless its record is damaged, and of its late writes.
    """
    linked = {late_id(execution_id)}
    with suppress(CorruptData):
        calls = (await read_ledger(store, execution_id)).calls.values()
        linked |= {call.key_execution for call in calls if call.key_execution is not None}
    return sorted(linked)
