"""`runweave copy`, `verify` and `key`, which act on a whole store."""

from dataclasses import asdict
from pathlib import Path

from runweave import ops
from runweave.core import EncryptedStore, copy_store, new_key, verify_store

from .._terminal._errors import CommandError, UsageError
from .._terminal._output import one_line, say, say_json
from .._terminal._words import counted
from ._shared._command import DEFAULT_STORE, JsonFlag, StoreFlag, Switch, command, open_store


@command("copy", example="runweave copy .runweave/store.db postgresql://app@db.example/runs")
async def copy(source: str, target: str, /, *, decrypt: Switch = False) -> None:
    """Copy every run from one store to another, waiting ones included.

    After an interruption, copy again. The source keeps its runs: stop using it, or both stores
    will do the same work. With RUNWEAVE_KEY set, the target is encrypted, whether or not the
    source is.

    Args:
        source: A SQLite file, or a postgresql:// URL.
        target: The same. A file is created, and runs that it has already are kept.
        decrypt: Use RUNWEAVE_KEY for the source alone.
    """
    if Path(source).resolve() == Path(target).resolve():
        raise UsageError("The source and the target are the same store. Name another target.")
    async with (
        open_store(source, use_key="if_encrypted") as old,
        open_store(target, create=True, use_key="never" if decrypt else "always") as new,
    ):
        written = await copy_store(old, new)
    done = f"Copied {written:,} stream(s)." if written else "There was nothing new to copy."
    say(f"{done} From now on, give --store the target.")
    if isinstance(new, EncryptedStore) and not isinstance(old, EncryptedStore):
        say("The target is encrypted. The source is not: delete it once you have checked the copy.")


@command("key", example="export RUNWEAVE_KEY=$(runweave key)")
async def key(*, rotate: Switch = False, store: StoreFlag = DEFAULT_STORE) -> None:
    """Print a new key. With it in RUNWEAVE_KEY, every command encrypts what it stores.

    Keep the key safe: nothing can read the store without it.

    Args:
        rotate: Print no key, but move the store from OLD to NEW, given RUNWEAVE_KEY=NEW,OLD.
    """
    if not rotate:
        say(new_key())
        return
    async with open_store(store) as opened:
        has_changed = await ops.rotate_key(opened)
    if has_changed:
        say("Only the first key in RUNWEAVE_KEY opens the store now. Keep the old for old backups.")
    else:
        say("The first key in RUNWEAVE_KEY is the store's already. To change it, give NEW,OLD.")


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
