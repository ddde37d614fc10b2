"""Commits a group of writes in one call to the connection's thread: read, stage and apply.

Python code that ran inside a transaction would hold the file's write lock while it waited for the
interpreter, which a busy thread keeps for milliseconds at a time, and stop every other process. So
the group is decided without the lock, and its changes are staged in a temporary table. One
statement then takes the lock, checks that the rows which were read have not changed, and applies
everything. If they have, it is tried again.
"""

import sqlite3
from collections import namedtuple
from collections.abc import Iterator
from itertools import chain

from runweave.core import Clock
from runweave.core.store import Group

from ._connection import STALE
from ._owners import Owners

_NAMES_PER_QUERY = 400

# A row of `staged`: a stream or lease as it was read, or a change. `op` says which. Columns that
# an op does not use are 0, which Python binds three times as fast as None.
_Row = namedtuple(
    "_Row",
    "op name id status start length token until owner kind root summary created updated seq entry",
    defaults=(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
)
_STAGE = f"INSERT INTO staged VALUES ({', '.join('?' * len(_Row._fields))})"
_JOIN = """
    LEFT JOIN runweave_streams s ON op = 'read stream' AND s.name = r.name
    LEFT JOIN runweave_leases l ON op = 'read lease' AND l.name = r.name
"""
_STATE = "s.id, s.status, s.start, s.length, l.token, l.until, l.owner"

# All of this is private to one connection, and none of it is stored in the file.
SET_UP = f"""
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE staged ({", ".join(_Row._fields)});
    PRAGMA temp.secure_delete = OFF;  -- or emptying it would copy it all to a journal
    CREATE INDEX temp.staged_by_op ON staged (op, name);
    -- SQLite would copy the entries first if it had to sort them, or if their trigger read their
    -- table. Hence the `+`, and a trigger of their own.
    CREATE TEMP VIEW add_entries AS SELECT 1;
    CREATE TEMP TRIGGER add_entries INSTEAD OF INSERT ON add_entries BEGIN
        INSERT INTO runweave_entries
            SELECT s.id, seq, entry FROM staged r CROSS JOIN runweave_streams s USING (name)
            WHERE +op = 'entry' ORDER BY r.rowid;
    END;
    CREATE TEMP VIEW apply_staged AS SELECT 1;
    CREATE TEMP TRIGGER apply_staged INSTEAD OF INSERT ON apply_staged BEGIN
        SELECT RAISE(ABORT, '{STALE}') FROM staged r {_JOIN}
            WHERE op IN ('read stream', 'read lease')
            AND ({_STATE}) IS NOT (r.id, r.status, r.start, r.length, r.token, r.until, r.owner);

        DELETE FROM runweave_entries WHERE stream IN (SELECT id FROM staged WHERE op = 'drop');
        DELETE FROM runweave_streams WHERE id IN (SELECT id FROM staged WHERE op = 'drop');
        INSERT INTO runweave_streams
                (name, kind, root, status, summary, start, length, created, updated)
            SELECT name, kind, root, status, summary, start, length, created, updated
            FROM staged WHERE op = 'create' ORDER BY rowid;
        UPDATE runweave_streams SET (summary, start, length, updated) = (
            SELECT coalesce(summary, runweave_streams.summary), start, length,
                coalesce(updated, runweave_streams.updated)
            FROM staged WHERE op = 'update' AND name = +runweave_streams.name
        ) WHERE id IN (SELECT id FROM staged WHERE op = 'update');
        UPDATE runweave_streams SET status = (
            SELECT status FROM staged WHERE op = 'status' AND name = +runweave_streams.name
        ) WHERE id IN (SELECT id FROM staged WHERE op = 'status');

        DELETE FROM runweave_entries WHERE rowid IN (
            SELECT e.rowid FROM staged r CROSS JOIN runweave_entries e
            WHERE op = 'trim' AND e.stream = r.id AND e.seq < r.start
        );
        INSERT INTO add_entries VALUES (1);

        DELETE FROM runweave_leases WHERE name IN (SELECT name FROM staged WHERE op = 'lease');
        INSERT INTO runweave_leases
            SELECT name, token, until, owner FROM staged WHERE op = 'lease' AND token NOT NULL;
        DELETE FROM staged;
    END
"""


class Committer:
    """Decides and stores groups, one at a time, on a connection that has run `SET_UP`."""

    def __init__(self, owners: Owners, clock: Clock) -> None:
        self._owners, self._clock = owners, clock
        self._staged = False  # whether a failed try may have left rows in `staged`

    def commit(self, db: sqlite3.Connection, group: Group) -> None:
        is_dead = self._owners.is_dead
        if self._staged:
            db.execute("DELETE FROM staged")
        read = _read(db, group)
        streams = [r for r in read if r.id is not None]
        group.decide(
            self._clock.time(),
            [(r.name, r.id, r.status, r.start, r.length) for r in streams],
            [(r.name, r.token, 0 if is_dead(r.owner) else r.until) for r in read if r.token],
        )
        # A stream that is left alone is not checked, or its busy writer could starve this group.
        read = [r for r in read if r.id is None or r.name in group.changed or r.id in group.dropped]
        self._staged = True
        db.executemany(_STAGE, [*read, *_changes(group, self._owners.me)])
        db.execute("INSERT INTO apply_staged VALUES (1)")
        self._staged = False


def _read(db: sqlite3.Connection, group: Group) -> list[_Row]:
    wanted = [("read stream", name) for name in group.stream_names]
    wanted += [("read lease", name) for name in group.lease_names]
    rows = []
    for first in range(0, len(wanted), _NAMES_PER_QUERY):
        some = wanted[first : first + _NAMES_PER_QUERY]
        rows += db.execute(
            f"WITH r (op, name) AS (VALUES {', '.join(['(?, ?)'] * len(some))})"
            f" SELECT op, r.name, {_STATE} FROM r {_JOIN}",
            [*chain(*some)],
        )
    return [_Row(*row) for row in rows]


def _changes(group: Group, me: str | None) -> Iterator[_Row]:
    yield from (_Row("drop", id=id) for id in group.dropped)
    for s in group.changed.values():
        row = _Row(
            "create" if s.id is None else "update", s.name, s.id, s.status, s.start, s.length
        )
        yield row._replace(
            kind=s.kind, root=s.root, summary=s.summary, created=s.created, updated=s.updated
        )
        if s.status_changed:  # apart, since setting the column rewrites its index, changed or not
            yield row._replace(op="status")
        if s.trimmed:
            yield row._replace(op="trim")
        for seq, entry in enumerate(s.rows, s.length - len(s.rows)):
            yield _Row("entry", s.name, seq=seq, entry=entry)
    for name, held in group.leased.items():
        token, until = held or (None, None)
        yield _Row("lease", name, token=token, until=until, owner=me)
