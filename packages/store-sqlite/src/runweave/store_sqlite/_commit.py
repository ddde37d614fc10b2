"""Commits a group of writes with one statement, on the connection's thread.

Python code that ran inside a transaction would hold the file's write lock while it waited for the
interpreter, which a busy thread keeps for milliseconds at a time, and stop every other process. So
each write becomes steps that check what it takes for granted, and one statement takes them all or
none. Only if a check fails are rows read, to decide which writes are refused and try the others.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from runweave.core import Append, Clock
from runweave.core.store import Group

from ._connection import STALE
from ._owners import Owners

_NAMES_PER_QUERY = 400
_STEPS_PER_STATEMENT = 64
_LAST_OFFSET = 2**63 - 1

# A step is a row: what to do, a name, and up to six values. Those that it does not use are 0, which
# Python binds three times as fast as None.
_Step = tuple[str, Any, Any, Any, Any, Any, Any, Any]
_STEP = "(?, ?, ?, ?, ?, ?, ?, ?)"

# Each kind of step, as the names of its values and the body of a trigger. Statements over a whole
# table of steps would each build a temporary table, which costs more than the rest of a commit.
_USUAL = {
    "hold": (
        "token",
        "{FAIL} NOT EXISTS (SELECT 1 FROM runweave_leases WHERE name = {name} AND token = {token})",
    ),
    "append": (  # any more entries than one are added apart
        "offset length summary status updated entry",
        """UPDATE runweave_streams
            SET summary = coalesce({summary}, summary), length = {length}, updated = {updated}
            WHERE name = {name} AND length = {offset};
        {FAIL} changes() = 0;
        UPDATE runweave_streams SET status = {status}  -- apart, since it rewrites an index
            WHERE name = {name} AND {status} NOT NULL AND status IS NOT {status};
        INSERT INTO runweave_entries SELECT id, {offset}, {entry} FROM runweave_streams
            WHERE name = {name} AND {length} = {offset} + 1""",
    ),
}
_OTHERS = {
    "absent": ("", "{FAIL} {stream} NOT NULL"),
    "create": (
        "kind root status start created",
        """INSERT INTO runweave_streams
            (name, kind, root, status, summary, start, length, created, updated)
        SELECT {name}, {kind}, {root}, {status}, '{{}}', {start}, {start}, {created}, 0
        WHERE {stream} IS NULL""",
    ),
    "add": ("seq entry", "INSERT INTO runweave_entries VALUES ({stream}, {seq}, {entry})"),
    "drop": (
        "",
        """DELETE FROM runweave_entries WHERE stream = {stream};
        DELETE FROM runweave_streams WHERE name = {name}""",
    ),
    "trim": (
        "upto",
        """DELETE FROM runweave_entries WHERE stream = {stream} AND seq < {upto};
        UPDATE runweave_streams SET start = min({upto}, length)
            WHERE name = {name} AND start < {upto}""",
    ),
    "free": (
        "now dead",
        """{FAIL} EXISTS (SELECT 1 FROM runweave_leases
            WHERE name = {name} AND until > {now} AND owner IS NOT {dead})""",
    ),
    "lease": (
        "token until owner",
        "REPLACE INTO runweave_leases VALUES ({name}, {token}, {until}, {owner})",
    ),
    "release": ("token", "DELETE FROM runweave_leases WHERE name = {name} AND token = {token}"),
}
_STAGED = (  # its entries go apart, since SQLite copies all that it hands to a trigger
    "",
    """INSERT INTO steps SELECT * FROM staged WHERE step != 'add' ORDER BY rowid;
        INSERT INTO runweave_entries
            SELECT id, a, b FROM staged CROSS JOIN runweave_streams USING (name)
            WHERE step = 'add' ORDER BY staged.rowid;
        DELETE FROM staged""",
)


def _trigger(view: str, kind: str, values: str, body: str) -> str:
    columns = {value: f"new.{'abcdef'[at]}" for at, value in enumerate(values.split())}
    stream = "(SELECT id FROM runweave_streams WHERE name = new.name)"
    fail = f"SELECT RAISE(ABORT, '{STALE}') WHERE"
    return (
        f"CREATE TEMP TRIGGER \"{kind}\" INSTEAD OF INSERT ON {view} WHEN new.step = '{kind}'"
        f" BEGIN {body.format(FAIL=fail, name='new.name', stream=stream, **columns)}; END;"
    )


# All of this is private to one connection, and none of it is stored in the file. A row sets up
# every trigger of its view, so the usual steps have a view to themselves.
SET_UP = f"""
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE staged (step, name, a, b, c, d, e, f);
    PRAGMA temp.secure_delete = OFF;  -- or emptying it would copy it all to a journal
    CREATE TEMP VIEW steps AS SELECT * FROM staged;
    CREATE TEMP VIEW other_steps AS SELECT * FROM staged;
    CREATE TEMP VIEW all_staged (step) AS SELECT 0;
    CREATE TEMP TRIGGER other INSTEAD OF INSERT ON steps WHEN new.step NOT IN {tuple(_USUAL)} BEGIN
        INSERT INTO other_steps
            VALUES (new.step, new.name, new.a, new.b, new.c, new.d, new.e, new.f);
    END;
    {"".join(_trigger("steps", kind, *definition) for kind, definition in _USUAL.items())}
    {"".join(_trigger("other_steps", kind, *definition) for kind, definition in _OTHERS.items())}
    {_trigger("all_staged", "staged", *_STAGED)}
"""


class Committer:
    """Stores groups, one at a time, on a connection that has run `SET_UP`."""

    def __init__(self, owners: Owners, clock: Clock) -> None:
        self._owners, self._clock = owners, clock
        self._staged = False  # whether a failed try may have left steps staged

    def commit(self, db: sqlite3.Connection, group: Group) -> None:
        for write in group._writes:
            write.refusal = None
        try:
            self._apply(db, _steps(group, self._clock.time(), self._owners.me, set(), {}))
        except sqlite3.IntegrityError as error:
            if str(error) != STALE:
                raise
            self._apply(db, self._decide(db, group))

    def _decide(self, db: sqlite3.Connection, group: Group) -> list[_Step]:
        """Refuse the writes that the file's rows refuse, and give the steps of the others."""
        streams = _read(db, "name, id, status, start, length", "streams", group.stream_names)
        leases = _read(db, "name, token, until, owner", "leases", group.lease_names)
        dead = {name: owner for name, _, _, owner in leases if self._owners.is_dead(owner)}
        now = self._clock.time()
        group.decide(now, streams, [(n, t, 0 if n in dead else end) for n, t, end, _ in leases])
        return _steps(group, now, self._owners.me, {row[0] for row in streams}, dead)

    def _apply(self, db: sqlite3.Connection, steps: list[_Step]) -> None:
        """Take all the steps in one statement. If they do not fit in one, they are staged first."""
        if self._staged:
            db.execute("DELETE FROM staged")
        self._staged = len(steps) > _STEPS_PER_STATEMENT
        if self._staged:
            for first in range(0, len(steps), _STEPS_PER_STATEMENT):
                _insert(db, "staged", steps[first : first + _STEPS_PER_STATEMENT])
            db.execute("INSERT INTO all_staged VALUES ('staged')")
        elif steps:
            _insert(db, "steps", steps)
        self._staged = False


def _read(db: sqlite3.Connection, columns: str, table: str, names: Sequence[str]) -> list[Any]:
    rows: list[Any] = []
    for first in range(0, len(names), _NAMES_PER_QUERY):
        some = names[first : first + _NAMES_PER_QUERY]
        query = f"SELECT {columns} FROM runweave_{table} WHERE name IN (?{', ?' * (len(some) - 1)})"
        rows += db.execute(query, some)
    return rows


def _insert(db: sqlite3.Connection, table: str, steps: Sequence[_Step]) -> None:
    db.execute(f"INSERT INTO {table} VALUES {', '.join([_STEP] * len(steps))}", [*chain(*steps)])


def _steps(
    group: Group, now: float, me: str | None, existing: set[str], dead: dict[str, str]
) -> list[_Step]:
    """Give the steps of the writes that are not refused.

    `existing` has the streams that are known to be there, and `dead` the owner of each lease whose
    owner is known to have died.
    """
    steps: list[_Step] = []
    entries: list[_Step] = []  # last of all, so those that a later write deletes are left out
    for write in group._writes:
        if write.refusal is not None:
            continue
        if write.key_ring is not None:
            steps.append(("absent", write.key_ring, 0, 0, 0, 0, 0, 0))
        if (lease := write.lease) is not None:
            if write.method == "acquire":
                steps.append(("free", lease.name, now, dead.get(lease.name, 0), 0, 0, 0, 0))
            else:
                step = "release" if write.method == "release" else "hold"
                steps.append((step, lease.name, lease.token, 0, 0, 0, 0, 0))
            if write.method in ("acquire", "renew"):
                steps.append(("lease", lease.name, lease.token, now + write.seconds, me, 0, 0, 0))
        for append in write.appends:
            name, at, rows, model = append.stream, append.expected, append.rows, append.copy_of
            if not at and name not in existing:
                existing.add(name)
                steps += _creation(append, now)
                at = model.start if model else 0
            end, updated = at + len(rows), model.updated if model else now
            only = rows[0] if len(rows) == 1 else 0
            if len(rows) > 1:
                entries += [("add", name, *entry, 0, 0, 0, 0) for entry in enumerate(rows, at)]
            steps.append(("append", name, at, end, append.summary, append.status, updated, only))
        if write.streams:
            names = set(write.streams)
            upto = _LAST_OFFSET if write.upto is None else min(write.upto, _LAST_OFFSET)
            step = "drop" if write.upto is None else "trim"
            steps += [(step, name, upto, 0, 0, 0, 0, 0) for name in write.streams]
            entries = [entry for entry in entries if entry[1] not in names or entry[2] >= upto]
            if write.upto is None:
                existing -= names
    return steps + entries


def _creation(append: Append, now: float) -> Iterable[_Step]:
    """Give the steps that make a stream unless it is there, which an empty one may be."""
    start, created = (model.start, model.created) if (model := append.copy_of) else (0, now)
    if start:  # the offsets of its entries depend on its being new
        yield "absent", append.stream, 0, 0, 0, 0, 0, 0
    yield "create", append.stream, append.kind, append.root, append.status, start, created, 0
