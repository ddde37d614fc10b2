"""One group's transaction, in four round trips: lock, read, write, commit.

A group that can be decided without reading is first tried in one.

Invariants:

- Every name that a group reads is locked first, whether or not it has a row, and in one order. So
  fencing and expected lengths hold between processes, and they cannot deadlock.
- Each transaction also locks its writer's name and stores its own number under it. A retry thus
  waits for the earlier try to end, and then reads whether that one was committed.
"""

from collections.abc import Collection

import asyncpg

from runweave.core import Clock
from runweave.core.store import Group

from ._connect import PLAN_AFRESH, Connector, quoted
from ._locks import NOW, lock, notice_of
from ._statement import STORED, statement_for

# By SQLSTATE. With any other error, the server has answered that it stored nothing.
_CONNECTION_ENDED = ("08", "57P", "XX")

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


class Transaction:
    """A group's commit, which may be tried again after any failure."""

    def __init__(
        self, group: Group, writer: str, number: int, clock: Clock | None, channel: str
    ) -> None:
        self._group = group
        self._writer = writer
        self._number = number
        self._clock = clock
        self._channel = channel
        self._is_first_try = True
        self._statement_lost = False  # it holds no lock until it arrives, so it may yet be stored
        self._commit_sent = False

    @property
    def in_doubt(self) -> bool:
        """Whether something was sent that commits, and nothing has yet told how it ended."""
        return self._statement_lost or self._commit_sent

    async def run(self, db: asyncpg.Connection, connector: Connector) -> None:
        is_first_try, self._is_first_try = self._is_first_try, False
        # Behind a pooler, a lone statement would lack the store's settings.
        if not (is_first_try and not connector.pooled and await self._run_at_once(db)):
            await self._run_whole(db, connector.begin)

    async def _run_at_once(self, db: asyncpg.Connection) -> bool:
        statement = statement_for(
            self._group, self._writer, self._number, self._clock, self._channel
        )
        if statement is None:
            return False
        self._statement_lost, (sql, arguments) = True, statement
        try:
            is_stored: bool = await db.execute(sql, *arguments) == STORED
        except asyncpg.UniqueViolationError:  # another writer made the row while this one waited
            is_stored = False
        except asyncpg.PostgresError as error:
            self._statement_lost = (error.sqlstate or "08").startswith(_CONNECTION_ENDED)
            raise
        self._statement_lost = False
        return is_stored

    async def _run_whole(self, db: asyncpg.Connection, begin: str) -> None:
        group = self._group
        names = [self._writer, *group.stream_names, *group.lease_names]
        await db.execute(f"{begin}; {PLAN_AFRESH}; {lock(names)}")
        now, last, streams, leases = await db.fetchrow(
            _READ, self._writer, group.stream_names, group.lease_names
        )
        if last != self._number:  # else the earlier try was committed, and its decisions stand
            self._commit_sent = False
            group.decide(self._clock.time() if self._clock else now, streams, leases)
            if group.dropped or group.changed or group.leased or self._statement_lost:
                await self._delete(db)
                await self._write(db)
                self._commit_sent = True
        notice = notice_of(group)
        notify = "" if notice is None else f"NOTIFY {self._channel}, {quoted(notice)}; "
        await db.execute(f"{notify}COMMIT")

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
