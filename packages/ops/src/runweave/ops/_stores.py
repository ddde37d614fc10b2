"""Opening a store by its path or URL."""

import re
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from runweave.core import InvalidInput, NotFound, RunweaveError, Store


def open_store(location: str | Path, *, create: bool = False) -> AbstractAsyncContextManager[Store]:
    """Open a SQLite file or a `postgresql://` URL, in `async with`.

    The call itself raises `InvalidInput` for a location that is neither, and `NotFound` for a
    missing file, unless `create` is set.
    """
    location = str(location)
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
