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
    "op name id status start length token until owner kind root summary created updated",
    defaults=(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
)
_STAGE = f"INSERT INTO staged VALUES ({', '.join('?' * len(_Row._fields))})"
_STATE = "s.id, s.status, s.start, s.length, l.token, l.until, l.owner"
_JOIN = """
    LEFT JOIN runweave_streams s ON op = 'read stream' AND s.name = r.name
    LEFT JOIN runweave_leases l ON op = 'read lease' AND l.name = r.name
"""

# What each op does, as the body of a trigger on its row. Statements over the whole of `staged`
# would each build a temporary table, which costs more than all the rest of a small commit.
_OPS = {
    "read stream": f"""
        SELECT RAISE(ABORT, '{STALE}') FROM (SELECT 1) LEFT JOIN runweave_streams ON name = new.name
        WHERE (id, status, start, length) IS NOT (new.id, new.status, new.start, new.length)
    """,
    "read lease": f"""
        SELECT RAISE(ABORT, '{STALE}') FROM (SELECT 1) LEFT JOIN runweave_leases ON name = new.name
        WHERE (token, until, owner) IS NOT (new.token, new.until, new.owner)
    """,
    "drop": """
        DELETE FROM runweave_entries WHERE stream = new.id;
        DELETE FROM runweave_streams WHERE id = new.id
    """,
    "create": """
        INSERT INTO runweave_streams
            (name, kind, root, status, summary, start, length, created, updated)
        VALUES (new.name, new.kind, new.root, new.status, new.summary, new.start, new.length,
            new.created, new.updated)
    """,
    "update": """
        UPDATE runweave_streams SET summary = coalesce(new.summary, summary), start = new.start,
            length = new.length, updated = coalesce(new.updated, updated)
        WHERE id = new.id
    """,
    "status": "UPDATE runweave_streams SET status = new.status WHERE id = new.id",
    "trim": "DELETE FROM runweave_entries WHERE stream = new.id AND seq < new.start",
    "lease": """
        DELETE FROM runweave_leases WHERE name = new.name;
        INSERT INTO runweave_leases
            SELECT new.name, new.token, new.until, new.owner WHERE new.token NOT NULL
    """,
}
_TRIGGERS = "".join(
    f"CREATE TEMP TRIGGER \"{op}\" INSTEAD OF INSERT ON apply_row WHEN new.op = '{op}'"
    f" BEGIN {body}; END;"
    for op, body in _OPS.items()
)

# All of this is private to one connection, and none of it is stored in the file.
SET_UP = f"""
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE staged ({", ".join(_Row._fields)});
    CREATE TEMP TABLE staged_entries (name, seq, entry);
    PRAGMA temp.secure_delete = OFF;  -- or emptying them would copy it all to a journal
    CREATE TEMP VIEW apply_row AS SELECT * FROM staged;
    {_TRIGGERS}
    -- SQLite would copy the entries first if their trigger read their table. Hence their own.
    CREATE TEMP VIEW add_entries AS SELECT 1;
    CREATE TEMP TRIGGER add_entries INSTEAD OF INSERT ON add_entries BEGIN
        INSERT INTO runweave_entries
            SELECT s.id, seq, entry FROM staged_entries r CROSS JOIN runweave_streams s USING (name)
            ORDER BY r.rowid;
    END;
    CREATE TEMP VIEW apply_staged AS SELECT 1;
    CREATE TEMP TRIGGER apply_staged INSTEAD OF INSERT ON apply_staged BEGIN
        INSERT INTO apply_row SELECT * FROM staged ORDER BY rowid;
        INSERT INTO add_entries VALUES (1);
        DELETE FROM staged;
        DELETE FROM staged_entries;
    END
"""


class Committer:
    """Decides and stores groups, one at a time, on a connection that has run `SET_UP`."""

    def __init__(self, owners: Owners, clock: Clock) -> None:
        self._owners, self._clock = owners, clock
        self._staged = False  # whether a failed try may have left rows staged

    def commit(self, db: sqlite3.Connection, group: Group) -> None:
        is_dead = self._owners.is_dead
        if self._staged:
            db.executescript("DELETE FROM staged; DELETE FROM staged_entries")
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
        db.executemany("INSERT INTO staged_entries VALUES (?, ?, ?)", _entries(group))
        db.execute("INSERT INTO apply_staged VALUES (1)")
        self._staged = False


def _read(db: sqlite3.Connection, group: Group) -> list[_Row]:
    wanted = [("read stream", name) for name in group.stream_names]
    wanted += [("read lease", name) for name in group.lease_names]
    rows: list[tuple[object, ...]] = []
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
        state = s.name, s.id, s.status, s.start, s.length
        yield _Row(
            "create" if s.id is None else "update",
            *state,
            kind=s.kind,
            root=s.root,
            summary=s.summary,
            created=s.created,
            updated=s.updated,
        )
        if s.status_changed:  # apart, since setting the column rewrites its index, changed or not
            yield _Row("status", *state)
        if s.trimmed:
            yield _Row("trim", *state)
    for name, held in group.leased.items():
        token, until = held or (None, None)
        yield _Row("lease", name, token=token, until=until, owner=me)


def _entries(group: Group) -> list[tuple[str, int, str]]:
    return [
        (s.name, seq, entry)
        for s in group.changed.values()
        for seq, entry in enumerate(s.rows, s.length - len(s.rows))
    ]
