"""The stored form of a child run's own budget and spending: the checkpoint `ADDRESS/~spent`.

Each payload has the amounts spent, with those reserved added in, since what was reserved when the
process died counts as spent. It may also have `reserved` and `forfeited`, which are parts of those
amounts, and `limits` if they have changed.
"""

from collections.abc import Mapping

from .._limits.budget import Usage
from .._storage.protocol import Header
from .._values.json import JsonObject

SPENT = "~spent"
_NOT_AMOUNTS = ("reserved", "forfeited", "limits")


def is_child_budget(header: Header) -> bool:
    return header.kind == "checkpoint" and header.stream.endswith(f"/{SPENT}")


def rewind_for_fork(
    header: Header, entry: JsonObject, refunds: Mapping[str, Usage], total: Usage
) -> JsonObject:
    """Give the last entry in a fork: without reservations, or the refunds below it.

    `total` is the fork's usage. It bounds an older entry, which does not say what was reserved.
    """
    below, payload = header.stream.partition("/")[2].removesuffix(SPENT), entry["data"]
    refunded = (usage for path, usage in refunds.items() if path.startswith(below))
    spent = read_total(payload)._less(sum(refunded, read_part(payload, "reserved")))
    kept = {key: payload[key] for key in ("forfeited", "limits") if key in payload}
    return entry | {"data": spent._less(spent._less(total)).to_json() | kept}


def read_total(payload: JsonObject) -> Usage:
    return Usage.from_json({key: n for key, n in payload.items() if key not in _NOT_AMOUNTS})


def read_part(payload: JsonObject, name: str) -> Usage:
    return Usage.from_json(payload.get(name, {}))
