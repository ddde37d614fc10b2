"""From the text of `--store` to an open store."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from runweave.core import Store

from ._terminal._errors import CommandError, UsageError
from ._terminal._output import DEFAULT_STORE

__all__ = ["DEFAULT_STORE", "open_store"]


@asynccontextmanager
async def open_store(location: str, *, create: bool = False) -> AsyncIterator[Store]:
    """Open a SQLite file or a PostgreSQL URL. A missing file is an error unless `create`."""
    if location.startswith(("postgresql://", "postgres://")):
        from runweave.store_postgres import PostgresStore

        async with PostgresStore(location) as database:
            yield database
        return

    from runweave.store_sqlite import SqliteStore

    async with SqliteStore(_file(location, create)) as file:
        yield file


def _file(location: str, create: bool) -> Path:
    # A mistyped URL or a libpq string must not become a file's name, with its password on show.
    if re.search(r"://|^postgres(ql)?:|\bpassword\s*=", location) or not location.strip():
        raise UsageError("--store takes the path of a file, or a postgresql:// URL.")
    path = Path(location).expanduser().absolute()
    if path.is_dir():
        raise UsageError(f"{location} is a folder. Give --store a file, such as store.db in it.")
    if not create and not path.exists():
        raise CommandError(f"There is no store at {location}. Name yours with --store.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CommandError(
            f"The folder for {location} cannot be made: {error.strerror}. Choose another --store."
        ) from error
    return path
