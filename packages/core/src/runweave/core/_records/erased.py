"""The stream `erased:DIGEST`, which is all that is left of an erased execution.

It is empty, and is named by a digest because an id may itself say who a run was for.
"""

from .._storage.checksums import Chain
from .._storage.protocol import Append, Header, Lease, Store
from .._storage.read_ahead import read_ahead
from .._values.errors import Erased
from .._values.json import digest
from .journal import run_stream

KIND = "erased"


async def is_erased(store: Store, id: str) -> bool:
    """Say whether an execution has been erased."""
    return await store.header(_stream(id)) is not None


async def refuse_if_erased(store: Store, id: str) -> None:
    """Raise `Erased` if an execution has been erased, so that nothing starts under its id."""
    if await is_erased(store, id):
        raise Erased(
            f"The run {id!r} was erased, so what it did is no longer known, and it cannot be run "
            "again. For new work, use another id."
        )


async def header_unless_erased(store: Store, id: str) -> Header | None:
    """Give the header of `run:ID`. If it has none, refuse as `refuse_if_erased` does."""
    if await read_ahead(store, [run_stream(id), _stream(id)]) == {}:  # a new run, in one query
        return None
    if (header := await store.header(run_stream(id))) is None:
        await refuse_if_erased(store, id)
    return header


async def mark_erased(store: Store, lease: Lease) -> None:
    """Store that the execution which `lease` holds is erased. Do so before deleting its streams."""
    append = Append(_stream(lease.name), 0, kind=KIND)
    Chain(append.stream).seal(append)
    await store.append([append], lease=lease)


def _stream(id: str) -> str:
    return f"{KIND}:{digest(id)[:32]}"
