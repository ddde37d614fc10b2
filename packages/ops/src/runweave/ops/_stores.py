"""Opening a store by its path or URL, with the key in `RUNWEAVE_KEY`."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Literal

from runweave.core import (
    EncryptedStore,
    EncryptionKeyError,
    InvalidInput,
    NotFound,
    RunweaveError,
    Store,
)
from runweave.core.extend import is_encrypted
from runweave.core.store import GroupStore

UseKey = Literal["always", "if_encrypted", "never"]


def open_store(
    location: str | Path, *, create: bool = False, use_key: UseKey = "always"
) -> AbstractAsyncContextManager[Store]:
    """Open a SQLite file or a `postgresql://` URL, in `async with`.

    The call itself raises `InvalidInput` for a location that is neither, and `NotFound` for a
    missing file, unless `create` is set. If `RUNWEAVE_KEY` is set, the store is an
    `EncryptedStore`. For the two ends of a copy, `use_key` can let a plain store stay plain.
    """
    store, key = _plain_store(str(location), create), os.environ.get("RUNWEAVE_KEY")
    if key is None or use_key == "never":
        return store
    encrypted = EncryptedStore(store, key)
    return encrypted if use_key == "always" else _as_it_is(store, encrypted)


async def rotate_key(store: Store) -> bool:
    """Lock an encrypted store with the first of its keys, and wipe the old lock from its files.

    Says whether it was locked with another key before.
    """
    if not isinstance(store, EncryptedStore):
        raise EncryptionKeyError(
            "There is no key to rotate. Set RUNWEAVE_KEY=NEW,OLD, or to encrypt a plain store, set "
            "it to one key and use `runweave copy`."
        )
    has_changed = await store.rotate()
    await scrub(store)
    return has_changed


async def scrub(store: Store) -> bool:
    """Wipe what has been deleted from a store's files, and say whether it is one that can."""
    if (method := getattr(store, "scrub", None)) is not None:
        await method()
    return method is not None


@asynccontextmanager
async def _as_it_is(plain: GroupStore, encrypted: EncryptedStore) -> AsyncIterator[Store]:
    async with plain, encrypted if await is_encrypted(plain) else plain as store:
        yield store


def _plain_store(location: str, create: bool) -> GroupStore:
    if location.startswith(("postgresql://", "postgres://")):
        from runweave.store_postgres import PostgresStore

        return PostgresStore(location)

    from runweave.store_sqlite import SqliteStore

    return SqliteStore(_file(location, create))


def _file(location: str, create: bool) -> Path:
    # A mistyped URL or a libpq string must not become a file's name, which would show its password.
    if re.search(r"://|^postgres(ql)?:|\bpassword\s*=", location) or not location.strip():
        raise InvalidInput("A store is the path of a file, or a postgresql:// URL.")
    path = Path(location).expanduser().absolute()
    if path.is_dir():
        raise InvalidInput(f"{location} is a folder. A store is a file, such as store.db in it.")
    if not create and not path.exists():
        raise NotFound(f"There is no store at {location}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = error.strerror
        raise RunweaveError(f"The folder for {location} cannot be made: {reason}.") from error
    return path
