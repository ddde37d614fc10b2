"""A commit in one round trip, for a group that only adds to streams which this writer has seen.

The group is decided from the rows as this writer last left them. One statement then takes the same
locks as a whole transaction, and stores the group only if those rows are still the same.

Invariants:

- A statement's snapshot is older than the locks that it waits for. So each row is checked with
  `FOR UPDATE`, which reads its latest version. That cannot show that a row is absent, so a group
  that creates anything is not committed this way.
- No write is refused from memory, and no lease is changed, since that needs the server's time.
- A statement that reaches the server after its retry, or after a later commit, stores nothing: the
  writer's number is no longer below its own.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from runweave.core import Clock
from runweave.core.store import Group

from ._locks import EVERYTHING, MOST_LOCKS, NOW, ONE_NAME, lock_keys

_MOST_ROWS = 10_000
_SERVER_TIME = -math.inf  # stands for the time until the statement fills it in

APPEND = f"""
    WITH checked AS MATERIALIZED (
        SELECT WHERE CASE  -- which takes the locks before it checks the rows
            WHEN pg_advisory_xact_lock_shared({EVERYTHING}, 0) IS NULL THEN false
            WHEN (
                SELECT count(pg_advisory_xact_lock({ONE_NAME}, key)) FROM unnest($1::int4[]) AS key
            ) = 0 THEN false
            ELSE EXISTS (
                SELECT FROM runweave_writers WHERE id = $2 AND last_commit < $3 FOR UPDATE
            ) AND cardinality($4::text[]) = cardinality(ARRAY(
                SELECT 1 FROM runweave_leases
                WHERE name = ANY($4) AND token = ($5::text[])[array_position($4, name)] FOR UPDATE
            )) AND cardinality($6::int8[]) = cardinality(ARRAY(
                SELECT 1 FROM runweave_streams WHERE id = ANY($6)
                AND status IS NOT DISTINCT FROM ($7::text[])[array_position($6, id)]
                AND start = ($8::int8[])[array_position($6, id)]
                AND length = ($9::int8[])[array_position($6, id)] FOR UPDATE
            ))
        END
    ), updated AS (
        UPDATE runweave_streams SET
            status = ($10::text[])[array_position($6, id)],
            summary = coalesce(($11::text[])[array_position($6, id)], summary),
            length = ($12::int8[])[array_position($6, id)],
            updated = coalesce(nullif(($13::float8[])[array_position($6, id)], '-Infinity'), {NOW})
        WHERE id = ANY($6) AND EXISTS (TABLE checked)
    ), entries AS (
        INSERT INTO runweave_entries
        SELECT * FROM unnest($14::int8[], $15::int8[], $16::text[]) WHERE EXISTS (TABLE checked)
    )
    UPDATE runweave_writers SET last_commit = $3, seen = now()
    WHERE id = $2 AND EXISTS (TABLE checked)
"""
STORED = "UPDATE 1"
"""What the server answers to `APPEND` if the rows were the same."""


class Remembered:
    """The latest rows of streams and leases that one writer has changed. Any may be out of date."""

    def __init__(self) -> None:
        self._streams: OrderedDict[str, tuple[Any, ...]] = OrderedDict()
        self._leases: OrderedDict[str, tuple[Any, ...]] = OrderedDict()

    def decide(
        self, group: Group, writer: str, number: int, clock: Clock | None
    ) -> list[object] | None:
        """Decide a group and give the arguments of `APPEND`, or None if it needs a transaction."""
        names = [writer, *group.stream_names, *group.lease_names]
        try:
            streams = [self._streams[name] for name in group.stream_names]
            leases = [self._leases[name] for name in group.lease_names]
        except KeyError:
            return None
        if not streams or len(names) > MOST_LOCKS:
            return None
        group.decide(clock.time() if clock else _SERVER_TIME, streams, leases)
        if group.has_refusals or group.dropped or group.leased or len(group.changed) < len(streams):
            return None
        changed = [group.changed[name] for name in group.stream_names]
        if any(s.trimmed for s in changed):
            return None
        _, *found = zip(*streams, strict=True)
        return [
            lock_keys(names),
            writer,
            number,
            group.lease_names,
            [token for _, token, _ in leases],
            *found,
            *zip(*[(s.status, s.summary, s.length, s.updated) for s in changed], strict=True),
            [s.id for s in changed for _ in s.rows],
            [seq for s in changed for seq in range(s.length - len(s.rows), s.length)],
            [row for s in changed for row in s.rows],
        ]

    def note(self, group: Group, leases: Iterable[Any] = ()) -> None:
        """Remember what a committed group left, given the rows of leases that it read."""
        for name in group.stream_names:
            self._streams.pop(name, None)
            if (s := group.changed.get(name)) and s.id is not None:
                self._streams[name] = name, s.id, s.status, s.start, s.length
        for name, token, until in leases:
            self._leases[name] = name, token, until
        for name, held in group.leased.items():
            self._leases.pop(name, None)
            if held:
                self._leases[name] = name, *held
        for rows in self._streams, self._leases:
            while len(rows) > _MOST_ROWS:
                rows.popitem(last=False)
