"""Splits bytes, however they are chunked, into the payloads of SSE, NDJSON or one JSON body.

Servers mislabel their replies and ignore requests to stream, so the first line decides the format.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic_core import from_json

from runweave.core.extend import load_exact_json
from runweave.model import ProtocolError

_BOM = b"\xef\xbb\xbf"
_ARGUMENTS = re.compile(rb'"(?:args|arguments|input)"\s*:\s*\{')
_ESCAPE = re.compile(
    rb"\\\\|(?P<high>\\ud[89ab][0-9a-f]{2})?(?P<low>\\ud[c-f][0-9a-f]{2})"
    rb"|(?P<lone>\\ud[89ab][0-9a-f]{2})",
    re.IGNORECASE,
)


def parse(payload: bytes) -> Any:
    """Parse JSON of up to 200 levels, or raise a `ProtocolError` that quotes none of it."""
    try:
        if _ARGUMENTS.search(payload):  # a call's arguments as an object, whose digits all count
            return load_exact_json(payload)
        return from_json(payload, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        deep = str(error).startswith("recursion limit")
        fault = "JSON nested more than 200 deep" if deep else "something that is not JSON in UTF-8"
        raise ProtocolError(
            f"The reply holds {fault}. Check that base_url points at this provider's API."
        ) from None


class Parser:
    """Parses a stream's payloads, rejoining a UTF-16 surrogate pair that a server split."""

    def __init__(self) -> None:
        self._half = b""

    def parse(self, payload: bytes) -> Any:
        try:
            return parse(payload)
        except ProtocolError:
            mended = _ESCAPE.sub(self._mend, payload)
        return parse(mended)

    def _mend(self, escape: re.Match[bytes]) -> bytes:
        if escape["lone"] and escape.string.startswith(b'"', escape.end()):
            self._half = escape["lone"]
            return b""
        if escape["low"] and not escape["high"]:
            half, self._half = self._half, b""
            return half + escape["low"] if half else rb"\ufffd"
        return rb"\ufffd" if escape["lone"] else escape[0]


def too_large(limit: int, what: str = "event") -> ProtocolError:
    thing = "The reply" if what == "reply" else "One piece of the reply"
    return ProtocolError(
        f"{thing} has more than {limit:,} bytes. Raise max_{what}_bytes to accept it."
    )


class Framing:
    """Splits a body into payloads, each with the name of its SSE event or else `b""`."""

    def __init__(self, *, ndjson: bool, limit: int) -> None:
        self.format: Literal["sse", "ndjson", "json"] | None = None
        self._ndjson = ndjson
        self._limit = limit
        self._unended = bytearray()
        self._after_cr = False
        self._name = b""
        self._held: list[bytes] = []
        self._size = 0
        self._bare = bytearray()
        """JSON outside any event, which is how Gemini ends a stream that fails."""

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Return the payloads that this chunk completes."""
        if not chunk:
            return
        if self._after_cr and chunk[0] == 10:
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()  # unlike those of a str, these end only at CR, LF and CRLF
        rest = lines.pop() if lines and chunk[-1] not in b"\r\n" else b""
        if lines and self._unended:
            lines[0] = bytes(self._unended) + lines[0]
            self._unended.clear()
        self._unended += rest
        yield from self._payloads(lines)
        if self._size + len(self._unended) > self._limit:
            raise too_large(self._limit)

    def close(self) -> Iterator[tuple[bytes, bytes]]:
        """Return what is left at the body's end, which may be a payload that was cut off."""
        yield from self._payloads([bytes(self._unended), b""])
        if self._held:
            yield b"", b"\n".join(self._held)
        if self._bare:
            yield b"", bytes(self._bare)

    def _payloads(self, lines: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        held = self._held
        for line in lines:
            if self.format is None and not (line := self._first(line)):
                continue
            self._size += len(line)
            if self._size > self._limit:
                raise too_large(self._limit)
            if self.format == "json":
                held.append(line)
                self._size += 1
            elif self.format == "ndjson":
                self._size = 0
                if line.strip():
                    yield b"", line
            elif line.startswith(b"data:"):
                held.append(line[5:])
            elif not line:
                name, data = self._name, b"\n".join(held).strip()
                self._name, self._size = b"", 0
                held.clear()
                if data:
                    self._bare.clear()
                    yield name, data
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith(b"error:"):  # llama.cpp's, outside the standard
                self._name = b"error"
                held.append(line[6:])
            else:
                self._size -= len(line)  # comments keep a connection alive for any time
                self._stray(line)

    def _stray(self, line: bytes) -> None:
        if not line.startswith(b":") and (self._bare or line.startswith(b"{")):
            self._bare += line
            if len(self._bare) > self._limit:
                raise too_large(self._limit)

    def _first(self, line: bytes) -> bytes:
        line = line.removeprefix(_BOM).lstrip()
        if line.startswith((b"{", b"[")):
            self.format = "ndjson" if self._ndjson and line.rstrip().endswith(b"}") else "json"
        elif line:
            self.format = "ndjson" if self._ndjson else "sse"
        return line
