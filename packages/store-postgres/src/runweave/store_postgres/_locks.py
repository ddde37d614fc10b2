"""What every way of committing shares: the server's locks on names, its time and its notices."""

import zlib
from collections.abc import Collection
from datetime import datetime

from runweave.core import digest
from runweave.core.store import Group

FIRST_MIGRATED = "SELECT applied FROM runweave_migrations ORDER BY name LIMIT 1"
_LONGEST_NOTICE = 1000  # characters; the server takes 8,000 bytes

NOW = "extract(epoch FROM clock_timestamp())::float8"

EVERYTHING = 0x7277_0000  # "rw": the advisory lock classes that runweave uses
ONE_NAME = 0x7277_0001
MOST_LOCKS = 512  # the server's lock table is small, and shared with other applications


def lock_keys(names: Collection[str]) -> list[int]:
    """Give the keys that lock `names`, in the order in which they must be taken."""
    return sorted({zlib.crc32(name.encode()) >> 1 for name in names})


def lock(names: Collection[str] | None) -> str:
    """Give the SQL that locks `names`, or everything, until the transaction ends."""
    if names is None or len(names) > MOST_LOCKS:
        return f"SELECT pg_advisory_xact_lock({EVERYTHING}, 0)"
    return (
        f"SELECT pg_advisory_xact_lock_shared({EVERYTHING}, 0);"
        f" SELECT count(pg_advisory_xact_lock({ONE_NAME}, key))"
        f" FROM unnest('{{{','.join(map(str, lock_keys(names)))}}}'::int4[]) AS key"
    )


def channel_of(first_migrated: datetime) -> str:
    """Name the channel of a store's notices, from the answer to `FIRST_MIGRATED`.

    Any user of a database may listen to any channel, and a notice names a run. So the channel's
    name comes from what only those who may read the store's tables know.
    """
    return f"runweave_{digest(first_migrated.isoformat())[:32]}"


def notice_of(group: Group) -> str | None:
    """Give what a decided group tells workers, if it gives them work: a stream's name, or ""."""
    names = [
        s.name
        for s in group.changed.values()
        if s.status_changed and (s.status == "unread" or (s.status or "").startswith("queued"))
    ]
    if not names:
        return None
    return names[0] if len(names) == 1 and len(names[0]) <= _LONGEST_NOTICE else ""
