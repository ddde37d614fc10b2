"""Reads headers together with their streams' last entries, which saves round trips to a database.

The entries travel with the header. `read_stream` takes them from a header that it is given, checks
them as any others, and asks the store only if they are not all that it wants.
"""

from collections.abc import Sequence
from dataclasses import field

from .._values.frozen import frozen
from .protocol import Header, Store

TAIL = 16
"""How many of a stream's last entries are read ahead."""


@frozen
class HeaderWithTail(Header):
    tail: dict[int, str] = field(default_factory=dict, repr=False, compare=False)
    """The text of the last entries, by offset. The first read empties it."""


async def read_ahead(
    store: Store, streams: Sequence[str], root: str | None = None
) -> dict[str, Header] | None:
    """Give by name the headers of some streams, or all with a root, as of one moment.

    Those of `streams` have their last entries. Gives None if the store cannot do that in one query.
    """
    # Of its class, since a wrapper that passes on what it does not know may change the entries.
    if (method := getattr(type(store), "_read_ahead", None)) is None:
        return None
    found: list[Header] | None = await method(store, streams, root)
    return None if found is None else {header.stream: header for header in found}


def take_tail(header: Header, start: int, end: int) -> dict[int, str] | None:
    """Give the texts of a range of entries, if they were all read with the header."""
    if not isinstance(header, HeaderWithTail):
        return None
    texts = {offset: text for offset, text in header.tail.items() if start <= offset < end}
    header.tail.clear()
    return texts if len(texts) == end - start else None
