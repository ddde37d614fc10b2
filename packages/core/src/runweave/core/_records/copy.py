"""Copies one store into another, using only the store protocol."""

from collections.abc import Sequence

from .._storage.lease import HeldLease
from .._storage.locked import require_key
from .._storage.protocol import Append, Header, Lease, Store
from .._values.errors import Conflict, CorruptData
from .._values.json import JsonObject, canonical_json
from .erased import KIND as ERASED
from .erased import is_erased
from .manifest import Manifest
from .totals import KIND as SPENDING
from .totals import is_totals, merge_totals
from .verify import check_stream

_PAGE = 1000


async def copy_store(source: Store, target: Store) -> int:
    """Copy every stream with its header, offsets and times, and give how many had to be written.

    Each execution arrives whole or not at all, so copying again after an interruption finishes
    the job, and brings along what the source has gained. One that is live in either store, has
    another history in the target or is damaged is left alone: once all the rest are copied, the
    first such raises `InProgress`, `Conflict` or `CorruptData`. The source keeps its records, so
    stop running from it. An execution that was erased in the target is not brought back. The
    target's totals of spending become those of both stores.
    """
    for store in (source, target):
        await require_key(store)
    written, refusals = 0, []
    for name, is_root in await _roots_and_loose_streams(source):
        try:
            if is_root:
                async with HeldLease(source, name), HeldLease(target, name) as held:
                    if await is_erased(target, name) and not await is_erased(source, name):
                        continue
                    await Manifest.load(source, name)
                    ours, theirs = await source.headers(root=name), await target.headers(root=name)
                    if {h.stream for h in theirs if h.kind != SPENDING} - {h.stream for h in ours}:
                        raise _differs(name)
                    written += await _copy(source, target, ours[::-1], held.lease)
            elif (header := await source.header(name)) and not is_totals(header):
                if header.kind == ERASED and await target.header(name):
                    continue  # it was erased in both
                written += await _copy(source, target, [header], None)
        except (Conflict, CorruptData) as refusal:
            refusals.append(refusal)
    try:
        await merge_totals(source, target)
    except CorruptData as refusal:
        refusals.append(refusal)
    if refusals:
        first = refusals[0]
        message = f"All was copied but for {len(refusals)}. {first}"
        raise type(first)(message, metadata=first.metadata)
    return written


async def _roots_and_loose_streams(store: Store) -> list[tuple[str, bool]]:
    """Name each execution, and each stream that belongs to none, oldest first."""
    born: dict[tuple[str, bool], int] = {}
    before = None
    while page := await store.headers(before=before, limit=_PAGE):
        for header in page:
            born[header.root or header.stream, bool(header.root)] = before = header.position
    return sorted(born, key=born.__getitem__)


async def _copy(
    source: Store, target: Store, headers: Sequence[Header], lease: Lease | None
) -> int:
    appends, trimmed = [], []
    for ours in headers:
        await check_stream(source, ours)
        entries = await source.read(ours.stream, ours.start, ours.length - ours.start)
        for store in (source, target):  # a context is leased under its stream's name
            if ours.stream != ours.root and (until := await store.leased_until(ours.stream)):
                raise Lease.taken(ours.stream, until)
        if await source.header(ours.stream) != ours:
            raise Conflict(f"{ours.stream!r} changed while it was being read. Copy again.")
        if theirs := await target.header(ours.stream):
            if not _continues(ours, entries, theirs, await target.read(ours.stream, ours.start)):
                raise _differs(ours.root or ours.stream)
            if theirs.start < ours.start:
                trimmed.append(ours)
            if _state(theirs) == _state(ours):
                continue
            entries = entries[theirs.length - ours.start :]
        appends.append(
            Append(
                ours.stream,
                theirs.length if theirs else 0,
                entries,
                kind=ours.kind,
                root=ours.root,
                status=ours.status,
                summary=ours.summary,
                copy_of=ours,
            )
        )
    if appends:
        await target.append(appends, lease=lease)
    for ours in trimmed:
        await target.delete([ours.stream], upto=ours.start, lease=lease)
    return len(appends)


def _continues(
    ours: Header, entries: list[JsonObject], theirs: Header, copied: list[JsonObject]
) -> bool:
    """Tell whether the target's stream is an earlier copy of the source's, and nothing more."""
    return (
        ours.kind == theirs.kind == SPENDING
        or (  # each store may have counted the run itself
            (theirs.kind, theirs.root, theirs.created) == (ours.kind, ours.root, ours.created)
            and theirs.start <= ours.start <= theirs.length <= ours.length
            and canonical_json(copied) == canonical_json(entries[: len(copied)])
        )
    )


def _state(header: Header) -> tuple[object, ...]:
    return header.length, header.status, header.summary, header.updated


def _differs(name: str) -> Conflict:
    return Conflict(
        f"The target store holds another history of {name!r}, which was left as it is. Delete it "
        "from the store where it is not wanted, and copy again."
    )
