"""Running a program again from its record."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from runweave.core import Budget, MemoryStore, Store, set_account
from runweave.core.extend import Control, History, ReadOnly, error_kind, parsing

from .._ledger.state import read_records
from .recording import Diverged, Recording

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Replayed(Generic[T]):
    """A replay that kept to its record."""

    effects: int
    """How many recorded effects the program asked for, model calls included."""
    outcome: T | None
    """What the program last returned; None if it stopped early, as the recorded run did."""
    ended_at: str | None
    """The address beyond which the record has no result, if the program came to one."""


async def replay(store: Store, id: str, program: Callable[..., Awaitable[T]]) -> Replayed[T]:
    """Run a program again, with the stored results and answers in place of the world.

    `program` takes `RunOptions`, as `partial(agent.run, "Refund order 7")` does, and is called once
    for each time that the execution was run. No model, tool, reconciler or person is asked, and
    `store` is only read. Raises `Diverged` at the first effect or question that differs, and if
    the program fails because its code outside tools may not write to `store`.
    """
    history = await History.read(store, id)
    entries = await read_records(store, id)
    recording = Recording(store, id, (await Control.read(store, id)).entries)
    options: dict[str, Any] = {"id": id, "store": MemoryStore(), "policies": [recording]}
    if history.account is not None:  # a copy with no limits, since a replay pays for nothing
        await set_account(options["store"], history.account, Budget())
        options["account"] = history.account
    if history.labels:
        options["labels"] = history.labels
    outcome: T | None = None
    with parsing(f"The execution {id!r}"):
        parts = [
            (metadata, whole, [entry for entry in entries if entry["at"] in span])
            for span, metadata, whole in history.invocations()
        ]
    for metadata, whole, stored in parts:
        recording.extend(stored, whole=whole)
        outcome, block = None, ReadOnly(only=store)
        try:
            with block:
                outcome = await program(**options, metadata=metadata)
        except Exception as error:
            if block.has_refused and not recording.divergence:
                reason = (
                    "it tries to write to the replayed store outside any tool; move that into a "
                    "tool, or skip it if `is_replaying(run)`"
                )
                raise Diverged(id, reason) from error
            if whole and not (recording.divergence or recording.ended_at):
                reason = f"it now fails, with an error of the kind {error_kind(error)}"
                where = next(recording.missed(), None)
                raise Diverged(where.address if where else id, reason) from error
        if recording.divergence:
            raise recording.divergence
    if not recording.blocked and (missed := next(recording.missed(), None)):
        raise missed
    return Replayed(len(recording.reached), outcome, recording.ended_at)
