"""How far the calls that have no result have got."""

from collections.abc import Callable
from functools import partial
from typing import Literal, Self

from runweave.core import Run, Store

from .._basics.record import is_within
from .._basics.traits import is_write
from .._ledger.state import Ledger, read_ledger
from .invocation import Invocation


class Unfinished:
    """Describes the calls below one run that have no result, by their names."""

    def __init__(self, ledger: Ledger, path_of: Callable[[str], str]) -> None:
        self._ledger, self._path_of = ledger, path_of

    @classmethod
    async def of(cls, run: Run, path: str | None = None) -> Self:
        """Follow a run, or the one at `path` in its tree. What it says is always up to date."""
        invocation = await Invocation.of(run)
        if path is not None:
            return cls(invocation.ledger, lambda name: f"{path}/{name}" if path else name)
        return cls(invocation.ledger, partial(invocation.matcher.path_of, run))

    @classmethod
    async def read(cls, store: Store, id: str, path: str = "") -> Self:
        """Read the run at `path` in a stored execution."""
        return cls(await read_ledger(store, id), lambda name: f"{path}/{name}" if path else name)

    @property
    def cancels(self) -> int:
        """How many cancel requests the execution has had."""
        return self._ledger.cancels

    def stage(self, name: str) -> Literal["unstarted", "asked", "begun", "in_doubt"]:
        """Say how far a call has got. One that is `unstarted` or `asked` has done nothing.

        `asked` means that its approval was asked for, and `begun` that it stopped between steps.
        """
        ledger, path = self._ledger, self._path_of(name)
        started = [ledger.calls.of(each) for each in ledger.started.values() if not each.resumable]
        keyed = filter(ledger.may_have_acted, ledger.open_keys.values())
        if any(is_within(call.path, path) for call in (*started, *keyed)):
            return "in_doubt"
        if (call := ledger.calls.at(path)) is not None:
            is_delegation = call.record is not None and call.record.resumable
            if call.waits or is_delegation or ledger.may_have_acted(call):
                return "begun"
        if next(ledger.writes_below(path), None) is not None:
            return "begun"
        return "asked" if path in ledger.questions else "unstarted"


async def abandon_reads(run: Run, name: str) -> None:
    """Give up the interrupted model calls and reads at or under `name`, so that nobody is asked."""
    invocation = await Invocation.of(run)
    ledger, path = invocation.ledger, invocation.matcher.path_of(run, name)
    for number, record in list(ledger.started.items()):
        is_read = not (record.resumable or is_write(record.kind, record.effect))
        if is_read and is_within(record.path, path) and number not in ledger.busy:
            ledger.write({"t": "abandoned", "n": number})
