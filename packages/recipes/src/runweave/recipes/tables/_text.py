"""Decodes a file's bytes into lines of text."""

import io
from collections.abc import Iterator
from pathlib import Path

from runweave.knowledge.extend import detect_encoding

from ._errors import Messages

MAX_BYTES = 256 * 2**20

_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF-": "a PDF",
    b"\x1f\x8b": "compressed",
}


class Text:
    """A file's content. A byte-order mark, or bytes that can only be UTF-8, outrank `encoding`.

    So one `encoding` can serve a folder in which only some files need it.
    """

    def __init__(self, source: Path | bytes, encoding: str | None, words: Messages) -> None:
        self._data = source if isinstance(source, bytes) else read_file(source, words)
        for magic, what in _NOT_TEXT.items():
            if self._data.startswith(magic):
                raise words.error(None, f"it is {what}, not text. Save it as CSV or plain text.")
        self.encoding = detect_encoding(self._data, encoding)
        try:
            self._data.decode(self.encoding)
        except LookupError:
            raise words.error(None, f"there is no encoding {encoding!r}. Try 'cp1252'.") from None
        except UnicodeError as error:
            before = self._data[: getattr(error, "start", 0)].decode(self.encoding, "replace")
            problem = f"this is not {self.encoding} text. Save the file again as UTF-8."
            raise words.error(_line_after(before), problem) from None

    def lines(self) -> Iterator[str]:
        """Give the lines with their ends. Only CR, LF and CRLF end one."""
        stream = io.TextIOWrapper(io.BytesIO(self._data), self.encoding, newline="")
        # A byte-order mark also turns up in the middle, where exports were joined.
        return (line.lstrip("\ufeff\x1a").replace("\0", "") for line in stream)


def read_file(path: Path, words: Messages) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise words.error(None, f"{error.strerror}. Check the path.") from error
    if len(data) > MAX_BYTES:
        raise words.error(None, f"it is larger than {MAX_BYTES >> 20} MiB. Split it.")
    return data


def _line_after(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n") + 1
