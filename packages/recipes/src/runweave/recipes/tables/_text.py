"""From a file's bytes to its lines."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from ._errors import Wording, quoted

MAX_BYTES = 256 * 2**20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF-": "a PDF",
    b"\x1f\x8b": "compressed",
}
# What other encodings look like when they are taken for Windows-1252: a run of accents and signs,
# a capital or a sign inside a word, or UTF-8's pairs.
_NOT_WESTERN = (
    r"[^\x00-\x7f\xa0£€–—…“”«»•·]{4}|[a-z][À-ÖØ-ÞŠŒŽŸ]|[A-Za-z][¡¿±¹³¼¾¶¸][A-Za-z]"
    r"|[ƒˆ‰‡†˜¦¨¬¯\ufffd]|[ÂÃ][\xa1-\xbf]|â[€‚]"
)


class Text:
    """A file's content. A byte-order mark, or bytes that can only be UTF-8, outrank `encoding`.

    So one `encoding` can serve a folder in which only some files need it.
    """

    def __init__(self, path: Path, encoding: str | None, words: Wording) -> None:
        self._data, self._words = _read(path, words), words
        marked = next((name for mark, name in _MARKS if self._data.startswith(mark)), None)
        self.encoding = marked or self._detect(encoding)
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

    def _detect(self, given: str | None) -> str:
        head = self._data[:4096]
        for zeros, others, name in ((1, 0, "utf-16-le"), (0, 1, "utf-16-be")):
            if head[zeros::2].count(0) > max(len(head) // 16, 4 * head[others::2].count(0)):
                return given if given and "32" in given else name
        try:
            self._data.decode()
        except UnicodeError:
            return given or self._legacy()
        return given if given and self._data.isascii() else "utf-8"

    def _legacy(self) -> str:
        text = self._data.decode("cp1252", "replace")
        if (odd := re.search(_NOT_WESTERN, text)) is None:
            return "cp1252"

        from charset_normalizer import from_bytes

        sample = b"\n".join(line for line in self._data.splitlines() if not line.isascii())
        guesses = [match.encoding for match in from_bytes(sample[:65536])][:2]
        raise self._words.ambiguous(
            _line_after(text[: odd.start()]),
            f"the file is not UTF-8, and as Windows-1252 it reads {quoted(odd[0])}. Save it "
            "again as UTF-8, or find out its encoding; these are only guesses.",
            "encoding",
            *dict.fromkeys([*guesses, "cp1252"]),
        )


def _read(path: Path, words: Wording) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise words.error(None, f"{error.strerror}. Check the path.") from error
    if len(data) > MAX_BYTES:
        raise words.error(None, f"it is larger than {MAX_BYTES >> 20} MiB. Split it.")
    for magic, what in _NOT_TEXT.items():
        if data.startswith(magic):
            raise words.error(None, f"it is {what}, not text. Save it as CSV or plain text.")
    return data


def _line_after(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n") + 1
