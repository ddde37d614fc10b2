"""Stored format 2: each entry of a stream has a checksum that covers the one before it.

    entry    {"v": 2, ..., "#": CRC}
    summary  {..., "#chain": [FIRST, LENGTH, LAST_CRC, STATUS, COUNTED], "#crc": CRC}

An entry's CRC-32 covers its stream's name, its offset, its canonical JSON and the checksum of the
entry before it. The header's covers the stream's name, kind, root and summary, which says where
the chain begins and ends. Both are taken over values, so a store may encode them as it likes.

Entries of format 1 have no checksum. They may come before a stream's chain, and never after it.
"""

import json
import zlib
from _json import encode_basestring_ascii, make_encoder
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from .._values.errors import CorruptData, InvalidPayload
from .._values.json import JsonObject, dump_json, load_entry
from .locked import CIPHERTEXT, missing_key, require_key
from .protocol import Append, Header, Store
from .read_ahead import take_tail

FORMAT = 2
ROWS = "#rows"
"""The key of an entry that holds rows (see `templates`). It is of format 2, and stores no `v`."""
_ENTRY_CRC, _HEADER_CRC, _CHAIN = "#", "#crc", "#chain"
# The standard library's, since another encoder's next release may write a float differently. It is
# what `json.dumps(value, sort_keys=True, separators=(",", ":"))` would set up for each value.
_CANONICAL = make_encoder(
    None, json.JSONEncoder().default, encode_basestring_ascii, None, ":", ",", True, False, False
)
_RESTORE = "Restore the store from a backup; `runweave verify` lists all that is damaged."

Encoded = tuple[str, str]
"""An entry that has no checksum yet: its text, and its canonical JSON."""


def encode_entry(entry: JsonObject) -> Encoded:
    """Encode an entry, which must be JSON of format 2, for `Chain.extend`."""
    text = dump_json(entry)
    # Two halves of a character read back as one, which may be sorted elsewhere.
    return text, "".join(_CANONICAL(load_entry(text) if "\\ud" in text else entry, 0))


def encode_rows(rows: Iterable[str]) -> Iterator[Encoded]:
    """Give the texts of entries as of format 2, without any checksum that they had."""
    for row in rows:
        entry = load_entry(row)
        if entry.pop(_ENTRY_CRC, None) is not None or _version(entry) != FORMAT:
            yield encode_entry(entry | {"v": FORMAT})
        else:
            yield row, "".join(_CANONICAL(entry, 0))


def require_format(entry: JsonObject, what: str) -> None:
    """Raise `InvalidPayload` unless a stored record has a format that this release reads.

    That is format 1, or for a stream's entries and summary, format 2 with its checksum.
    """
    found = entry.get("v")
    if found != 1 and not (found == FORMAT and (_ENTRY_CRC in entry or _HEADER_CRC in entry)):
        shown = found if isinstance(found, int) else "unknown"
        raise InvalidPayload(
            f"{what} is stored in format {shown}, which this runweave cannot read. "
            "Upgrade runweave."
        )


@dataclass(slots=True)
class Chain:
    """What a writer needs to add checksums to a stream's next entries."""

    stream: str
    kind: str | None = None
    root: str | None = None
    summary: JsonObject = field(default_factory=dict)
    first: int = 0
    """The offset of the first entry that counts. Those before it may be deleted."""
    length: int = 0
    crc: str = ""
    """The last entry's checksum; empty while no entry has one."""
    status: str | None = None
    counted: bool = False
    """Whether it is included in the totals in its execution's header."""

    @classmethod
    def of(cls, header: Header, what: str | None = None) -> Self:
        """Check a header, raising `CorruptData`, and give the end of its stream."""
        stream, kind, root, summary = header.stream, header.kind, header.root, dict(header.summary)
        if CIPHERTEXT in summary:
            raise missing_key()
        if not is_sealed(header):
            return cls(stream, kind, root, summary, header.start, header.length, "", header.status)
        if summary.pop(_HEADER_CRC, None) != _checksum([stream, kind, root, summary]):
            raise damaged(stream, None, "its header does not match its checksum", what)
        chain = cls(stream, kind, root, summary, *summary.pop(_CHAIN))
        if header.length > chain.length:
            raise _unsealed(stream, chain.length, what)
        if header.length < chain.length:
            raise damaged(stream, header.length, f"entry {header.length} is lost", what)
        if not 0 <= header.start <= chain.first:
            raise damaged(stream, chain.first, f"entry {chain.first} is lost", what)
        return chain

    def seal(self, append: Append, *, restart: bool = False) -> Self:
        """Add checksums to an append's entries and summary, and give the end that follows it.

        With `restart` the earlier entries no longer count, and may be deleted. Raises `Conflict`
        if it expects another length.
        """
        after = replace(self, first=self.length, crc="") if restart else replace(self)
        after.extend(append, encode_rows(append.rows))
        return after

    def extend(
        self, append: Append, entries: Iterable[Encoded], summary: JsonObject | None = None
    ) -> None:
        """Put entries in an append, with checksums, and move to the end that follows it.

        A `summary`, which must be JSON, stands in for the append's, and is kept.
        """
        if append.expected != self.length:
            raise append.conflict(self.length)
        if self.kind is None and self.root is None and not self.length:
            self.kind, self.root = append.kind, append.root
        if append.status is not None:
            self.status = append.status
        if summary is None:
            summary = self.summary if append.summary is None else load_entry(append.summary)
        if summary.get("v", FORMAT) != FORMAT or _HEADER_CRC in summary:
            summary = {k: FORMAT if k == "v" else v for k, v in summary.items() if k != _HEADER_CRC}
        name, crc, append.rows = encode_basestring_ascii(self.stream), self.crc, []
        for text, canonical in entries:
            covered = f'[{name},{self.length},"{crc}",{canonical}]'
            crc = _crc(covered)
            append.rows.append(f'{text[:-1]},"{_ENTRY_CRC}":"{crc}"}}')
            self.length += 1
        self.summary, self.crc = summary, crc
        sealed = {**summary, _CHAIN: (self.first, self.length, crc, self.status, self.counted)}
        sealed[_HEADER_CRC] = _checksum([self.stream, self.kind, self.root, sealed])
        append.summary = dump_json(sealed)


async def seal(store: Store, append: Append) -> Append:
    """Add checksums to an append, continuing its stream as the store has it, and give it back.

    Raises `Conflict` if the stream is not at the expected length.
    """
    if (header := await store.header(append.stream)) is None:
        await require_key(store)
    (Chain.of(header) if header else Chain(append.stream)).seal(append)
    return append


async def read_stream(
    store: Store,
    stream: str,
    start: int = 0,
    limit: int | None = None,
    *,
    what: str | None = None,
    header: Header | None = None,
) -> list[JsonObject]:
    """Read one of runweave's streams as `Store.read` does, checking every entry.

    Raises `CorruptData` for one that is changed, lost or out of place, with the stream and offset
    in its metadata. `what` names the stream in the message. A caller that has just read the
    stream's `header` may give it, and gets the entries that there were then.
    """
    return (await read_with_header(store, stream, start, limit, what=what, header=header))[1]


async def read_with_header(
    store: Store,
    stream: str,
    start: int = 0,
    limit: int | None = None,
    *,
    what: str | None = None,
    header: Header | None = None,
) -> tuple[Header | None, list[JsonObject]]:
    """As `read_stream`, with the header against which the entries were checked."""
    header = header or await store.header(stream)
    while header is not None:
        try:
            return header, await _read(store, header, start, limit, what)
        except CorruptData:
            # Without a lease, the stream may have been compacted or deleted between two reads.
            before, header = header, await store.header(stream)
            if header and (header.position, header.start) == (before.position, before.start):
                raise
    return None, []


async def _read(
    store: Store, header: Header, start: int, limit: int | None, what: str | None
) -> list[JsonObject]:
    stream, chain, sealed = header.stream, Chain.of(header, what), is_sealed(header)
    start = max(start, chain.first)
    end = header.length if limit is None else min(header.length, start + limit)
    if start >= end:
        return []
    # The entry before the first that is wanted has the checksum from which to go on.
    overlap = int(start > chain.first)
    if (texts := take_tail(header, start - overlap, end)) is None:
        # A new list, which the caller may change.
        entries = list(await store.read(stream, start - overlap, end - start + overlap))
    else:
        entries = [entry_at(stream, offset, texts[offset]) for offset in sorted(texts)]
    crc = str(entries.pop(0).get(_ENTRY_CRC, "")) if overlap and entries else ""
    for offset, entry in enumerate(entries, start):
        found, version = entry.pop(_ENTRY_CRC, None), _version(entry)
        if found is None and version == 1 and not crc:
            continue
        if version not in (1, FORMAT):
            raise _unknown(stream, offset, version, what)
        if found is None or not sealed:
            raise _unsealed(stream, offset if found is None else None, what)
        if not _has_checksum([stream, offset, crc, entry], found):
            raise damaged(stream, offset, f"entry {offset} is changed, lost or out of place", what)
        entry["v"], entry[_ENTRY_CRC], crc = version, found, found
    if (reached := start + len(entries)) < end:
        raise damaged(stream, reached, f"it ends at entry {reached}, short of {end}", what)
    if end == header.length and crc != chain.crc:
        raise damaged(stream, end - 1, f"entry {end - 1} is not the one that was written", what)
    return entries


def entry_at(stream: str, offset: int, text: str) -> JsonObject:
    """Read an entry's stored text, or raise `CorruptData`."""
    try:
        return load_entry(text)
    except CorruptData:
        raise damaged(stream, offset, f"entry {offset} is not a JSON object") from None


def is_sealed(header: Header) -> bool:
    """Say whether a header is of format 2. Either key counts, in case the other is damaged."""
    return _CHAIN in header.summary or _HEADER_CRC in header.summary


def checksum_of(entry: JsonObject) -> str | None:
    """Give the checksum that an entry of format 2 carries."""
    return entry.get(_ENTRY_CRC) if _version(entry) == FORMAT else None


def _version(entry: JsonObject) -> object:
    return entry.get("v", FORMAT if ROWS in entry else None)


def _checksum(value: object) -> str:
    return _crc("".join(_CANONICAL(value, 0)))


def _crc(text: str) -> str:
    return zlib.crc32(text.encode()).to_bytes(4).hex()


def _has_checksum(value: object, wanted: object) -> bool:
    """Check a value, first as the quick encoder writes it, which for most rows is canonical."""
    return _crc(dump_json(value)) == wanted or _checksum(value) == wanted


def damaged(stream: str, offset: int | None, fact: str, what: str | None = None) -> CorruptData:
    """Give the error for damage at an offset of a stream, or with None, in its header."""
    return _error(CorruptData, stream, offset, what, f"is damaged: {fact}. {_RESTORE}")


def _unsealed(stream: str, offset: int | None, what: str | None) -> CorruptData:
    part = "its header" if offset is None else f"entry {offset}"
    advice = "Upgrade runweave wherever an older release still writes to this store."
    text = f"is malformed: {part} has no checksum. {_RESTORE} {advice}"
    return _error(InvalidPayload, stream, offset, what, text)


def _unknown(stream: str, offset: int, version: object, what: str | None) -> CorruptData:
    shown = version if isinstance(version, int) else "unknown"
    text = f"has entry {offset} in format {shown}. Upgrade runweave, or else it is damaged."
    return _error(InvalidPayload, stream, offset, what, f"{text} {_RESTORE}")


def _error(
    kind: type[CorruptData], stream: str, offset: int | None, what: str | None, text: str
) -> CorruptData:
    metadata = {"store.stream": stream, "store.offset": offset}
    return kind(f"{what or f'The stream {stream!r}'} {text}", metadata=metadata)
