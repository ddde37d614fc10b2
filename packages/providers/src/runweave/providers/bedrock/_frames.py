"""Splits AWS's binary event stream into JSON payloads. A reply that is plain JSON passes through.

A frame is its length, that of its headers, a checksum of those two, the headers, the payload and a
checksum of it all. botocore can read these too, but a model that has a key does without botocore.
"""

import struct
from collections.abc import Iterator
from zlib import crc32

from runweave.core.extend import dump_json
from runweave.model import ProtocolError

from .._transport import Framing, parse, too_large

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by the type of a header's value
_STATUSES = {
    "throttlingException": 429,
    "validationException": 400,
    "serviceUnavailableException": 503,
    "internalServerException": 500,
}


class Frames(Framing):
    """Gives each event as `{"NAME": payload}`, and each exception as an error."""

    def __init__(self, limit: int) -> None:
        super().__init__(ndjson=False, limit=limit)
        self._binary: bool | None = None
        self._bytes = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, bytes]]:
        if self._binary is None and chunk:
            self._binary = chunk[0] < 9  # the top of a length, where text has no such byte
        if not self._binary:
            yield from super().feed(chunk)
            return
        self._bytes += chunk
        while len(self._bytes) >= _PRELUDE.size:
            size, headers_size, checksum = _PRELUDE.unpack_from(self._bytes)
            start, end = _PRELUDE.size + headers_size, size - _CHECKSUM_BYTES
            if crc32(self._bytes[:8]) != checksum or start > end:
                raise _damaged()
            if size > self._limit:
                raise too_large(self._limit)
            if len(self._bytes) < size:
                return
            frame = bytes(self._bytes[:size])
            del self._bytes[:size]
            if crc32(frame[:end]) != int.from_bytes(frame[end:]):
                raise _damaged()
            yield _event(_headers(frame[_PRELUDE.size : start]), frame[start:end])


def _damaged() -> ProtocolError:
    return ProtocolError("A frame of the reply fails its checksum. Call again.")


def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        name = data[at + 1 : (at := at + 1 + data[at])].decode()
        kind, at = data[at], at + 1
        if (size := _FIXED_SIZES.get(kind)) is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
            headers[name] = data[at : at + size].decode(errors="replace")
        at += size
    return headers


def _event(headers: dict[str, str], payload: bytes) -> tuple[bytes, bytes]:
    if headers.get(":message-type", "event") == "event":
        return b"", b"{%s:%s}" % (dump_json(headers[":event-type"]).encode(), payload or b"{}")
    kind = headers.get(":exception-type") or headers.get(":error-code", "")
    fields = parse(payload) if payload else {"message": headers.get(":error-message")}
    error = fields | {"type": kind, "status_code": _STATUSES.get(kind)}
    return b"error", dump_json(error).encode()
