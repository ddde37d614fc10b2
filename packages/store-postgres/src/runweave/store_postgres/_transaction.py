"""One group's transaction, in four round trips: lock, read, write, commit.

Invariants:

- Every name that a group reads is locked first, whether or not it has a row, and in one order. So
  fencing and expected lengths hold between processes, and they cannot deadlock.
- Each transaction also locks its writer's name and stores its own number under it. A retry thus
  waits for the earlier try to end, and then reads whether that one was committed.
"""

import zlib
from collections.abc import Collection

import asyncpg

from runweave.core import Clock
from runweave.core.store import Group

NOW = "extract(epoch FROM clock_timestamp())::float8"
CHANNEL = "runweave"
"""Where a commit tells workers to look at the store. The notice has no content."""

_EVERYTHING = 0x7277_0000  # "rw": the advisory lock classes that runweave uses
_ONE_NAME = 0x7277_0001
_MOST_LOCKS = 512  # the server's lock table is small, and shared with other applications

_READ = f"""
    SELECT
        {NOW},
        (SELECT last_commit FROM runweave_writers WHERE id = $1),
        ARRAY(
            SELECT (name, id, status, start, length) FROM runweave_streams WHERE name = ANY($2)
        ),
        ARRAY(SELECT (name, token, until) FROM runweave_leases WHERE name = ANY($3))
"""
_DELETE = """
    WITH dropped AS (DELETE FROM runweave_streams WHERE id = ANY($1))
    DELETE FROM runweave_entries USING unnest($2::int8[], $3::int8[]) AS cut (id, start)
    WHERE stream = cut.id AND seq < cut.start
"""
_GIVEN = "id", "name", "kind", "root", "status", "summary", "start", "length", "created", "updated"
_WRITE = """
    WITH given AS (
        SELECT * FROM unnest(
            $1::int8[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[],
            $7::int8[], $8::int8[], $9::float8[], $10::float8[]
        ) WITH ORDINALITY
        AS given (id, name, kind, root, status, summary, start, length, created, updated, n)
    ), created AS (
        INSERT INTO runweave_streams
            (name, kind, root, status, summary, start, length, created, updated)
        SELECT name, kind, root, status, summary, start, length, created, updated
        FROM given WHERE id IS NULL ORDER BY n
        RETURNING id, name
    ), updated AS (
        UPDATE runweave_streams AS s SET
            status = given.status, summary = coalesce(given.summary, s.summary),
            start = given.start, length = given.length, updated = coalesce(given.updated, s.updated)
        FROM given WHERE s.id = given.id AND s.id = ANY($1)
    ), entries AS (
        INSERT INTO runweave_entries
        SELECT coalesce(given.id, created.id), seq, entry
        FROM unnest($11::int8[], $12::int8[], $13::text[]) AS entries (n, seq, entry)
        JOIN given USING (n) LEFT JOIN created USING (name)
    ), held AS (
        INSERT INTO runweave_leases SELECT * FROM unnest($14::text[], $15::text[], $16::float8[])
        ON CONFLICT (name) DO UPDATE SET token = excluded.token, until = excluded.until
    ), released AS (
        DELETE FROM runweave_leases WHERE name = ANY($17)
    )
    INSERT INTO runweave_writers VALUES ($18, $19, now())
    ON CONFLICT (id) DO UPDATE SET last_commit = excluded.last_commit, seen = excluded.seen
"""


def lock(names: Collection[str] | None) -> str:
    """Give the SQL that locks `names`, or everything, until the transaction ends."""
    if names is None or len(names) > _MOST_LOCKS:
        return f"SELECT pg_advisory_xact_lock({_EVERYTHING}, 0)"
    keys = sorted({zlib.crc32(name.encode()) >> 1 for name in names})
    return (
        f"SELECT pg_advisory_xact_lock_shared({_EVERYTHING}, 0);"
        f" SELECT count(pg_advisory_xact_lock({_ONE_NAME}, key))"
        f" FROM unnest('{{{','.join(map(str, keys))}}}'::int4[]) AS key"
    )


class Transaction:
    """A group's commit, which may be tried again after any failure."""

    def __init__(self, group: Group, writer: str, number: int, clock: Clock | None) -> None:
        self.in_doubt = False
        """Whether a COMMIT was sent, and nothing has yet told how it ended."""
        self._group = group
        self._writer = writer
        self._number = number
        self._clock = clock

    async def run(self, db: asyncpg.Connection, begin: str) -> None:
        group = self._group
        names = [self._writer, *group.stream_names, *group.lease_names]
        await db.execute(f"{begin}; {lock(names)}")
        now, last, streams, leases = await db.fetchrow(
            _READ, self._writer, group.stream_names, group.lease_names
        )
        if last != self._number:  # else the earlier try was committed, and its decisions stand
            self.in_doubt = False
            group.decide(self._clock.time() if self._clock else now, streams, leases)
            if group.dropped or group.changed or group.leased:
                await self._delete(db)
                await self._write(db)
                self.in_doubt = True
        await db.execute(f"NOTIFY {CHANNEL}; COMMIT" if self._wakes_workers() else "COMMIT")

    def _wakes_workers(self) -> bool:
        statuses = (s.status or "" for s in self._group.changed.values() if s.status_changed)
        return any(status == "unread" or status.startswith("queued") for status in statuses)

    async def _delete(self, db: asyncpg.Connection) -> None:
        group = self._group
        cuts = dict.fromkeys(group.dropped, 2**63 - 1)
        cuts |= {s.id: s.start for s in group.changed.values() if s.trimmed and s.id is not None}
        if cuts:
            await db.execute(_DELETE, group.dropped, list(cuts), list(cuts.values()))

    async def _write(self, db: asyncpg.Connection) -> None:
        changed, leased = self._group.changed.values(), self._group.leased.items()
        entries = [
            (n, seq, row)
            for n, s in enumerate(changed, 1)
            for seq, row in enumerate(s.rows, s.length - len(s.rows))
        ]
        await db.execute(
            _WRITE,
            *([getattr(stream, column) for stream in changed] for column in _GIVEN),
            *_columns(entries),
            *_columns([(name, *held) for name, held in leased if held]),
            [name for name, held in leased if not held],
            self._writer,
            self._number,
        )


def _columns(rows: Collection[tuple[object, object, object]]) -> list[list[object]]:
    return [[row[column] for row in rows] for column in range(3)]
