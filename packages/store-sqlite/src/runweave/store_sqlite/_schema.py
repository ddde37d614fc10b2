"""The tables. A migration is never changed once released: add another at the end."""

from pathlib import Path

from runweave.core import CorruptData, StorageError

from ._connection import Connection

# Entries lie in the order of writing, so that a commit fills the same last page however many
# streams it touches, and only the small index is scattered.
MIGRATIONS = {
    "001_streams": """
        CREATE TABLE runweave_streams (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL UNIQUE,
            kind TEXT,
            root TEXT,
            status TEXT,
            summary TEXT NOT NULL,
            start INTEGER NOT NULL,
            length INTEGER NOT NULL,
            created REAL NOT NULL,
            updated REAL NOT NULL
        );
        CREATE INDEX runweave_streams_by_kind ON runweave_streams (kind);
        CREATE INDEX runweave_streams_by_root ON runweave_streams (root) WHERE root IS NOT NULL;
        CREATE INDEX runweave_streams_by_status ON runweave_streams (status)
            WHERE status IS NOT NULL;
        CREATE TABLE runweave_entries (
            stream INTEGER NOT NULL,
            seq INTEGER NOT NULL,
            entry TEXT NOT NULL,
            PRIMARY KEY (stream, seq)
        );
        CREATE TABLE runweave_leases (
            name TEXT PRIMARY KEY,
            token TEXT NOT NULL,
            until REAL NOT NULL,
            owner TEXT
        ) WITHOUT ROWID;
        CREATE VIEW runweave_log AS
            SELECT name AS stream, kind, root, seq, entry
            FROM runweave_streams JOIN runweave_entries ON stream = id
    """,
}


async def pending(db: Connection, path: Path) -> list[str]:
    """Name the migrations that the file lacks, writing nothing; refuse one of a newer version."""
    applied = set()
    if await db.execute("SELECT 1 FROM sqlite_master WHERE name = 'runweave_migrations'"):
        applied = {name for (name,) in await db.execute("SELECT name FROM runweave_migrations")}
    if applied - MIGRATIONS.keys():
        raise StorageError(
            f"The store {path} was written by a newer version of runweave, and was left as it "
            "is. Upgrade runweave-store-sqlite to open it."
        )
    return [name for name in MIGRATIONS if name not in applied]


async def migrate(db: Connection, path: Path, name: str) -> None:
    """Apply one migration in a transaction, unless another connection gets there first."""
    try:
        await db.execute_script(f"""
            BEGIN IMMEDIATE;
            CREATE TABLE IF NOT EXISTS runweave_migrations
                (name TEXT PRIMARY KEY, applied TEXT NOT NULL) WITHOUT ROWID;
            INSERT OR ROLLBACK INTO runweave_migrations VALUES ('{name}', datetime('now'));
            {MIGRATIONS[name]};
            COMMIT
        """)
    except CorruptData:  # which is how the duplicate name is reported
        if name in await pending(db, path):
            raise
