"""The tables. A migration is never changed once released: add another at the end."""

import asyncpg

from runweave.core import StorageError

from ._locks import lock

# Entries are text because jsonb would reorder keys, rewrite numbers and refuse U+0000.
MIGRATIONS = {
    "001_streams": """
        CREATE TABLE runweave_streams (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            name text COLLATE "C" NOT NULL UNIQUE,
            kind text COLLATE "C",
            root text COLLATE "C",
            status text COLLATE "C",
            summary text NOT NULL,
            start bigint NOT NULL,
            length bigint NOT NULL,
            created double precision NOT NULL,
            updated double precision NOT NULL
        ) WITH (fillfactor = 80);
        CREATE INDEX runweave_streams_by_kind ON runweave_streams (kind, id);
        CREATE INDEX runweave_streams_by_root ON runweave_streams (root) WHERE root IS NOT NULL;
        CREATE INDEX runweave_streams_by_status ON runweave_streams (status, id)
            WHERE status IS NOT NULL;
        CREATE TABLE runweave_entries (
            stream bigint NOT NULL,
            seq bigint NOT NULL,
            entry text NOT NULL,
            PRIMARY KEY (stream, seq)
        );
        CREATE TABLE runweave_leases (
            name text COLLATE "C" PRIMARY KEY,
            token text NOT NULL,
            until double precision NOT NULL
        );
        CREATE TABLE runweave_writers (
            id text PRIMARY KEY,
            last_commit bigint NOT NULL,
            seen timestamptz NOT NULL
        );
        CREATE VIEW runweave_log AS
            SELECT name AS stream, kind, root, seq, entry::json
            FROM runweave_streams JOIN runweave_entries ON stream = id;
    """,
}


async def migrate(db: asyncpg.Connection, begin: str, store: str) -> None:
    """Bring the tables up to date. Where they are, this needs no lock and no right to create."""
    await db.execute(begin)
    is_behind = await _pending(db, store)
    await db.execute("COMMIT")
    if not is_behind:
        return
    await db.execute(f"{begin}; {lock(None)}")
    await db.execute(
        "CREATE TABLE IF NOT EXISTS runweave_migrations"
        " (name text PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())"
    )
    for name in await _pending(db, store):
        await db.execute(MIGRATIONS[name])
        await db.execute("INSERT INTO runweave_migrations (name) VALUES ($1)", name)
    await db.execute("COMMIT")


async def _pending(db: asyncpg.Connection, store: str) -> list[str]:
    applied = set()
    if await db.fetchval("SELECT to_regclass('runweave_migrations') IS NOT NULL"):
        applied = {name for (name,) in await db.fetch("SELECT name FROM runweave_migrations")}
    if applied - MIGRATIONS.keys():
        raise StorageError(
            f"{store} was written by a newer version of runweave, and was left as it is. Upgrade "
            "runweave-store-postgres to open it."
        )
    return [name for name in MIGRATIONS if name not in applied]
