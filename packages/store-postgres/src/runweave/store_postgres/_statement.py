"""A commit in one round trip, for a group whose writes all find what they expect.

The group is decided as if each stream had its expected length, each lease that is used were held,
and each that is asked for were free. One statement then takes the same locks as a whole
transaction, and stores the group only if all that is so.

Invariants:

- A statement's snapshot is older than the locks that it waits for. So each row is checked with
  `FOR UPDATE`, which reads its latest version. A row that was made meanwhile stays unseen, and
  then making it again fails the whole statement as a unique violation.
- Its plan is kept while the tables grow. So it joins no table, and finds each row by its key.
- No write is refused this way. A whole transaction decides that.
- A statement that reaches the server after its retry, or after a later commit, stores nothing: the
  writer's number is no longer below its own.
"""

import itertools
import math
import re
from functools import cache

from runweave.core import Clock
from runweave.core.store import Group

from ._locks import EVERYTHING, MOST_LOCKS, NOW, ONE_NAME, lock_keys, notice_of

STORED = "UPDATE 1"
"""What the server answers if the writes found what they expected."""

_CHECK = f"""
    WITH locked AS MATERIALIZED (
        SELECT WHERE CASE  -- which takes the locks in order
            WHEN pg_advisory_xact_lock_shared({EVERYTHING}, 0) IS NULL THEN false
            ELSE (
                SELECT count(pg_advisory_xact_lock({ONE_NAME}, key)) FROM unnest(@keys::int4[]) key
            ) > 0
        END
    ), found AS MATERIALIZED (
        SELECT id, length, array_position(@names::text[], name) AS n FROM runweave_streams
        WHERE name = ANY(@names) AND EXISTS (TABLE locked) FOR UPDATE
    ), checked AS MATERIALIZED (
        SELECT coalesce(@now::float8, {NOW}) AS now FROM locked WHERE EXISTS (
            SELECT FROM runweave_writers WHERE id = @writer AND last_commit < @number
            AND EXISTS (TABLE locked) FOR UPDATE
        ) AND @tokens::text[] = ARRAY(
            SELECT token FROM runweave_leases WHERE name = ANY(@leases::text[])
            AND EXISTS (TABLE locked) ORDER BY name FOR UPDATE
        ) AND (
            SELECT count(*) FILTER (WHERE length > 0) = @begun
                AND count(*) FILTER (WHERE length <> (@expected::int8[])[n]) = 0
            FROM found
        )
    ), updated AS (
        UPDATE runweave_streams SET updated = (TABLE checked), (status, summary, length) = (
            SELECT coalesce((@statuses::text[])[n], status),
                coalesce((@summaries::text[])[n], summary), (@lengths::int8[])[n]
            FROM array_position(@names, name) AS n
        )
        WHERE name = ANY(@names) AND EXISTS (TABLE checked)
    )
"""
_CREATE = """
    , created AS (
        INSERT INTO runweave_streams
            (name, kind, root, status, summary, start, length, created, updated)
        SELECT (@names)[n], (@kinds::text[])[n], (@roots::text[])[n], (@statuses)[n],
            coalesce((@summaries)[n], '{}'), 0, (@lengths)[n], now, now
        FROM checked, generate_subscripts(@names, 1) AS n
        WHERE n <> ALL(ARRAY(SELECT n FROM found)) ORDER BY n
        RETURNING id, array_position(@names, name) AS n
    )
"""
_ENTRIES = """
    , entries AS (
        INSERT INTO runweave_entries
        SELECT (ARRAY(SELECT id FROM {streams} ORDER BY n))[n], seq, entry
        FROM unnest(@of::int4[], @offsets::int8[], @rows::text[]) AS entries (n, seq, entry)
        WHERE EXISTS (TABLE checked)
    )
"""
_TAKE = """
    , taken AS (
        INSERT INTO runweave_leases SELECT name, token, now + seconds FROM checked,
        unnest(@taken::text[], @given::text[], @seconds::float8[]) AS taken (name, token, seconds)
    )
"""
_RENEW = """
    , renewed AS (
        UPDATE runweave_leases
        SET until = (TABLE checked) + (@longer::float8[])[array_position(@renewed::text[], name)]
        WHERE name = ANY(@renewed) AND EXISTS (TABLE checked)
    )
"""
_RELEASE = """
    , released AS (
        DELETE FROM runweave_leases WHERE name = ANY(@released::text[]) AND EXISTS (TABLE checked)
    )
"""
_END = """
    UPDATE runweave_writers SET last_commit = @number, seen = now()
    WHERE id = @writer AND EXISTS (TABLE checked)
"""
_NOTIFY = "RETURNING pg_notify(@channel, @notice)"

_TO_OLD_STREAMS = _ENTRIES.format(streams="found")
_TO_ANY_STREAMS = _ENTRIES.format(streams="(SELECT id, n FROM found UNION ALL TABLE created) AS s")


def statement_for(
    group: Group, writer: str, number: int, clock: Clock | None, channel: str
) -> tuple[str, list[object]] | None:
    """Decide a group, and give the SQL that stores it with its arguments, if one statement can.

    It has only the parts that the group needs, since the server sets up each one every time.
    """
    locked = [writer, *group.stream_names, *group.lease_names]
    if len(locked) > MOST_LOCKS or (expected := group.expected()) is None:
        return None
    firsts, held = expected
    group.decide(
        0.0,  # so a lease's end is its length, to which the statement adds the time
        [(name, 0, None, 0, first.expected) for name, first in firsts.items()],
        [(name, token, math.inf) for name, token in held.items()],
    )
    kept = {name: lease for name, lease in group.leased.items() if lease is not None}
    if group.has_refusals or any(
        held.get(name, token) != token for name, (token, _) in kept.items()
    ):
        return None
    streams = [group.changed[name] for name in firsts]
    values: dict[str, object] = {
        "keys": lock_keys(locked),
        "writer": writer,
        "number": number,
        "now": clock.time() if clock else None,
        "leases": group.lease_names,
        "tokens": [held[name] for name in sorted(held)],
        "names": list(firsts),
        "expected": [first.expected for first in firsts.values()],
        "begun": (begun := sum(first.expected != 0 for first in firsts.values())),
        "statuses": [s.status for s in streams],
        "summaries": [s.summary for s in streams],
        "lengths": [s.length for s in streams],
        "of": [n for n, s in enumerate(streams, 1) for _ in s.rows],
        "offsets": [seq for s in streams for seq in range(s.length - len(s.rows), s.length)],
        "rows": [row for s in streams for row in s.rows],
    }
    parts = [_CHECK]
    if begun < len(streams):
        parts += _CREATE, _TO_ANY_STREAMS
        values["kinds"] = [first.kind for first in firsts.values()]
        values["roots"] = [first.root for first in firsts.values()]
    else:
        parts.append(_TO_OLD_STREAMS)
    if taken := [(name, *lease) for name, lease in kept.items() if name not in held]:
        parts.append(_TAKE)
        values["taken"], values["given"], values["seconds"] = zip(*taken, strict=True)
    if renewed := [(name, seconds) for name, (_, seconds) in kept.items() if name in held]:
        parts.append(_RENEW)
        values["renewed"], values["longer"] = zip(*renewed, strict=True)
    if released := [name for name in group.leased if name not in kept]:
        parts.append(_RELEASE)
        values["released"] = released
    parts.append(_END)
    if (notice := notice_of(group)) is not None:
        parts.append(_NOTIFY)
        values["channel"], values["notice"] = channel, notice
    sql, names = _numbered(*parts)
    return sql, [values[name] for name in names]


@cache
def _numbered(*parts: str) -> tuple[str, list[str]]:
    """Join the parts of a statement, number its `@name` parameters, and give their names."""
    sql = "".join(parts)
    numbers = dict(zip(dict.fromkeys(re.findall(r"@(\w+)", sql)), itertools.count(1)))
    return re.sub(r"@(\w+)", lambda found: f"${numbers[found[1]]}", sql), list(numbers)
