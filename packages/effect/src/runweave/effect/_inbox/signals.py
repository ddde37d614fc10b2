"""Sending a signal to an execution, from any process."""

import logging
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from runweave.core import Clock, Conflict, InvalidInput, JsonObject, NotFound, Store, get_execution
from runweave.core.extend import (
    Control,
    canonical_json,
    clock_of,
    copy_json,
    dump_exact_json,
    dump_json,
    new_id,
    send_control,
)

from .._basics.request import repeating_run

_MOST_BYTES = 1 << 20
_LONGEST_NAME = 200
_ALIKE = 0.7
_ENDED = ("completed", "failed", "cancelled")
_LOG = logging.getLogger("runweave.effect")


async def send_signal(
    store: Store,
    execution_id: str,
    name: str,
    value: Any = None,
    *,
    id: str | None = None,
    clock: Clock | None = None,
) -> list[str]:
    """Store a JSON value of up to 1 MiB for the execution's next `wait_for` of that name.

    It needs neither the program nor its lease, and is kept until it is waited for. Sending it again
    with the same `id` does nothing, and raises `Conflict` if the value differs. Raises `NotFound`
    for an unknown execution, and `Conflict` for one that has completed or was cancelled. One that
    has failed keeps it for its retry. `clock`, by default the store's, says whether it came before
    a timeout. A durable program's own code, outside its tools, must give an `id`.

    Gives the names of the signals that the execution was waiting for, which show a mistyped `name`.
    One that is nearly among them is also logged as a warning.
    """
    require_name(name, "A signal's name")
    repeating_run("send_signal", id)
    if id is not None:
        require_name(id, "A signal's id")
    signal = {
        "t": "signal",
        "name": name,
        "id": id or new_id(),
        "value": storable(value, "The signal's value"),
    }
    awaited = await _awaited(store, execution_id)
    while True:
        control = await Control.read(store, execution_id)
        if _was_sent(control, signal):
            return awaited
        ending = await _ending(store, execution_id) if await control.has_ended(store) else None
        if ending not in (None, "failed"):
            raise Conflict(
                f"{execution_id!r} has ended as {ending}, so the signal {name!r} was not stored. "
                "Check the id, or run it again first."
            )
        entry = signal | {"time": (clock or clock_of(store)).time()}
        with suppress(Conflict):
            await send_control(store, execution_id, entry, expected=len(control.entries))
            break
    if ending == "failed":
        _LOG.warning("%r has failed, and keeps the signal %r for its retry.", execution_id, name)
    if name not in awaited and (close := get_close_matches(name, awaited, 1, _ALIKE)):
        _LOG.warning("%r waits for the signal %r, and was sent %r.", execution_id, close[0], name)
    return awaited


async def _ending(store: Store, execution_id: str) -> str | None:
    """Give how an execution has ended, or None if it has just been taken up again."""
    # Its job's word comes first, since that may be cancelled after a failed attempt.
    jobs = await store.headers(root=execution_id, kind="job")
    statuses = [h.status for h in (*jobs, *await store.headers(root=execution_id, kind="run"))]
    return next((status for status in statuses if status in _ENDED), None)


async def _awaited(store: Store, execution_id: str) -> list[str]:
    with suppress(NotFound):  # it may be queued
        waits = (await get_execution(store, execution_id)).waits
        return list(dict.fromkeys(wait.name for wait in waits if wait.kind == "signal"))
    return []


def require_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise InvalidInput(f"{what} must be a line of text of 1 to {_LONGEST_NAME} characters.")


def storable(value: Any, what: str) -> Any:
    """Copy JSON that came from outside, refusing what would not be stored as it is."""
    copied = copy_json(value, what)
    if (size := len((text := dump_json(copied)).encode())) > _MOST_BYTES:
        raise InvalidInput(
            f"{what} has {size:,} bytes, and the limit is {_MOST_BYTES:,}. Keep the "
            "data elsewhere, and send where it is."
        )
    if dump_exact_json(value) != text:
        raise InvalidInput(f"{what} has a number with too many digits. Put it in quotes.")
    return copied


def _was_sent(control: Control, signal: JsonObject) -> bool:
    for entry in control.entries:
        if all(entry.get(part) == signal[part] for part in ("t", "name", "id")):
            if canonical_json(entry.get("value")) != canonical_json(signal["value"]):
                raise Conflict(
                    f"The signal {signal['name']!r} was sent with the id {signal['id']!r} and "
                    "another value, and that stands. Give a new signal a new id."
                )
            return True
    return False
