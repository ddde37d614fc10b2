"""Checks all that a store holds against its checksums, using only the store protocol."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._storage.checksums import Chain, checksum_of, damaged, is_sealed, read_stream
from .._storage.protocol import Header, Store
from .._values.errors import CorruptData
from .._values.json import JsonObject
from .journal import no_such_execution
from .manifest import Manifest
from .totals import KIND as SPENDING

_PAGE = 1000


@dataclass(frozen=True, slots=True)
class Damage:
    """The first fault in one stream."""

    stream: str | None
    """None if the store cannot tell which."""
    offset: int | None
    """The first entry that is changed, lost or out of place; None for the stream as a whole."""
    message: str


@dataclass(frozen=True, slots=True)
class Verification:
    """What `verify_store` found."""

    streams: int
    entries: int
    """How many entries match their checksums, in the streams that are whole."""
    unchecked: int
    """How many have no checksum: those of format 1, and of streams that are not runweave's."""
    damage: tuple[Damage, ...]


async def verify_store(store: Store, id: str | None = None) -> Verification:
    """Check every stream of a store, or of the execution `id`, and list what is damaged.

    It only reads, so runs may go on meanwhile. Raises `NotFound` for an unknown `id`.
    """
    found = _Findings()
    streams = entries = unchecked = 0
    roots: dict[str, None] = {} if id is None else {id: None}
    async for header in _headers(store, id, found):
        streams += 1
        with found.noting(header.stream):
            # A run sets the status of its spending without reading the rest of that header.
            if Chain.of(header).status != header.status and header.kind != SPENDING:
                raise damaged(header.stream, None, "its status is not the one that was written")
            sealed = [
                checksum_of(entry) is not None for entry in await _check_and_locate(store, header)
            ]
            entries, unchecked = entries + sum(sealed), unchecked + sealed.count(False)
            if header.root and is_sealed(header):
                roots[header.root] = None
    for root in roots:
        with found.noting(f"run:{root}"):
            await Manifest.load(store, root, strict=True)
    if id is not None and not streams and not found.damage:
        raise no_such_execution(id)
    return Verification(streams, entries, unchecked, tuple(found.damage.values()))


async def check_stream(store: Store, header: Header) -> list[JsonObject]:
    """Give the entries of any stream, a user's own too, checking as much as can be."""
    stream = header.stream
    if is_sealed(header):
        return await read_stream(store, stream)
    kept = max(0, header.length - header.start)
    entries = await store.read(stream, header.start, kept)
    if len(entries) != kept and await store.header(stream) == header:
        raise damaged(stream, None, f"it holds {len(entries)} of its {kept} entries")
    if any(map(checksum_of, entries)):
        return await read_stream(store, stream)  # which refuses a header that lost its checksum
    return entries


async def _check_and_locate(store: Store, header: Header) -> list[JsonObject]:
    """As `check_stream`, and find the entry if the store only says that one cannot be decoded."""
    try:
        return await check_stream(store, header)
    except CorruptData as error:
        if "store.stream" in error.metadata:
            raise
        for offset in range(header.start, header.length):
            try:
                if not await store.read(header.stream, offset, 1):
                    break
            except CorruptData:
                raise damaged(header.stream, offset, f"entry {offset} cannot be read") from error
        raise


class _Findings:
    def __init__(self) -> None:
        self.damage: dict[str | None, Damage] = {}

    def note(self, error: CorruptData, stream: str | None = None) -> None:
        stream = error.metadata.get("store.stream", stream)
        offset = error.metadata.get("store.offset")
        self.damage.setdefault(stream, Damage(stream, offset, error.message))

    @contextmanager
    def noting(self, stream: str) -> Iterator[None]:
        try:
            yield
        except CorruptData as error:
            self.note(error, stream)


async def _headers(store: Store, root: str | None, found: _Findings) -> AsyncIterator[Header]:
    """List headers, going past one that cannot be read if the store says where it is."""
    before, limit = None, _PAGE
    while True:
        try:
            page = await store.headers(root=root, before=before, limit=limit)
        except CorruptData as error:
            if limit > 1:
                limit = 1
                continue
            found.note(error)
            if (before := error.metadata.get("store.position")) is None:
                return
            limit = _PAGE
            continue
        if not page:
            return
        for header in page:
            yield header
        before = page[-1].position
