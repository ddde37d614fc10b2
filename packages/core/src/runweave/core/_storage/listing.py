"""Listing streams in the other order."""

from collections.abc import AsyncGenerator

from .protocol import Store


async def oldest_first(store: Store, kind: str, status: str) -> AsyncGenerator[str, None]:
    """Name the streams `KIND:ID` that have a status, by their ids, in the order of their creation.

    A store with `statuses` is read only as far as the caller goes. Any other lists them all.
    """
    prefix = f"{kind}:"
    if (statuses := getattr(store, "statuses", None)) is None:
        for header in reversed(await store.headers(kind=kind, status=status)):
            yield header.stream.removeprefix(prefix)
        return
    seen, limit = set[str](), 128
    while True:
        rows = await statuses(status, f"{status} ", limit)
        for name, _, _ in rows:
            if name.startswith(prefix) and name not in seen:
                seen.add(name)
                yield name.removeprefix(prefix)
        if len(rows) < limit:
            return
        limit *= 4
