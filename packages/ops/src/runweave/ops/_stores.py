"""Opening a store by its path or URL."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from runweave.core import InvalidInput, NotFound, RunweaveError, Store


def open_store(location: str | Path, *, create: bool = False) -> AbstractAsyncContextManager[Store]:
    """Open a SQLite file or a `postgresql://` URL, in `async with`.

    The call itself raises `InvalidInput` for a location that is neither, and `NotFound` for a
    missing file, unless `create` is set.
    """
    location = os.fspath(location)
    is_url = location.startswith(("postgresql://", "postgres://"))
    return _open(location if is_url else _file(location, create))


@asynccontextmanager
async def _open(location: str | Path) -> AsyncIterator[Store]:
    if isinstance(location, Path):
        from runweave.store_sqlite import SqliteStore

        async with SqliteStore(location) as file:
            yield file
    else:
        from runweave.store_postgres import PostgresStore

        async with PostgresStore(location) as database:
            yield database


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
