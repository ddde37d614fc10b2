"""`runweave verify`."""

from dataclasses import asdict

from runweave.core import verify_store

from .._terminal._errors import CommandError
from .._terminal._output import one_line, say, say_json
from .._terminal._words import counted
from ._shared._command import DEFAULT_STORE, JsonFlag, StoreFlag, command, open_store


@command("verify", example="runweave verify --store runs.db")
async def verify(
    id: str | None = None, /, *, store: StoreFlag = DEFAULT_STORE, json: JsonFlag = False
) -> None:
    """Check a store against its checksums, and name each damaged stream and offset.

    It only reads, so runs may go on meanwhile. The exit code is 1 if anything is damaged.

    Args:
        id: Check this run alone.
    """
    async with open_store(store) as opened:
        found = await verify_store(opened, id)
    if json:
        say_json(asdict(found))
    else:
        for damage in found.damage:
            say(one_line(damage.message.partition(" Restore the store")[0]))
        if not found.damage:
            say(f"No damage in {counted(found.streams, 'stream')}.")
        if found.unchecked:
            say(f"Entries without a checksum, such as those of format 1: {found.unchecked:,}.")
    if found.damage:
        damaged = counted(len(found.damage), "stream")
        raise CommandError(f"Found damage in {damaged}. Restore the store from a backup.")
