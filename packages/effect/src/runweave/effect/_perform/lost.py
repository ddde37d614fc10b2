"""Writes that were settled as completed with no output, where the program wanted one.

It may take the None that it then reads for a failure, and make the write again.
"""

from runweave.core import Run
from runweave.core.extend import EffectId

from .._basics.likeness import means_the_same
from .._basics.record import Call, EffectRecord
from .._matching.invocation import Invocation
from .corrections import is_same


def note_lost_output(run: Run, effect: EffectId) -> None:
    """Say that the program has read None in place of an effect's output."""
    if (invocation := Invocation.begun(run)) is not None:
        invocation.is_calm = False
        invocation.lost += tuple(each for each in invocation.ledger.effects if each.id == effect)


async def repeated_write(run: Run, invocation: Invocation, call: Call) -> EffectRecord | None:
    """Give such a write if a person says that a new call repeats it. Raises `Waiting` to ask."""
    ledger = invocation.ledger
    if call.by_content and ledger.record_of(call) is None:
        for record in invocation.lost:
            stored = ledger.calls.of(record)
            is_equal = stored.capability == call.capability and means_the_same(stored, call)
            if is_equal and await is_same(run, ledger, stored, call):
                return record
    return None
