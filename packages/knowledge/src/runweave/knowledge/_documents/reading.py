"""Chooses the reader for a file, by its extension."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from runweave.core import InvalidInput

from .._errors import DocumentError
from .._values import Block
from .office import read_docx, read_xlsx
from .pdf import read_pdf
from .text import declared_encoding, decode, read_csv, read_html, read_markdown, read_plain

Loader = Callable[[Path], str | Iterable[str | Block]]
"""Reads one file, in a thread. It gives the text, or `Block`s that say where each part is."""

_TEXT: dict[str, Callable[[str], Iterable[Block]]] = {
    ".txt": read_plain,
    ".rst": read_plain,
    ".md": read_markdown,
    ".markdown": read_markdown,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".html": read_html,
    ".htm": read_html,
}
_BINARY = {".pdf": read_pdf, ".docx": read_docx, ".xlsx": read_xlsx, ".xlsm": read_xlsx}

FORMATTED = (".html", ".htm", *_BINARY)
"""The extensions of the files whose bytes are not the text that a person sees."""


class Reader:
    """The built-in readers, and `loaders` by extension, which go before them."""

    def __init__(
        self, loaders: Mapping[str, Loader] | None = None, encoding: str | None = None
    ) -> None:
        self._own = {f".{kind.lower().lstrip('.')}": f for kind, f in (loaders or {}).items()}
        self._encoding = encoding

    def method(self, path: Path) -> str | None:
        """Name how a file is read, so that a change is noticed. None if it has no reader."""
        if (loader := self._loader(path)) is not None:
            name = getattr(loader, "__qualname__", type(loader).__qualname__)
            return f"{name} {getattr(loader, 'version', '')}"
        kind = path.suffix.lower()
        return f"built-in {self._encoding}" if kind in _TEXT or kind in _BINARY else None

    def _loader(self, path: Path) -> Loader | None:
        name = path.name.lower()
        return next((loader for kind, loader in self._own.items() if name.endswith(kind)), None)

    def blocks(self, path: Path) -> Iterator[Block]:
        """Give a file's blocks. After those that it could read, it may raise `DocumentError`."""
        kind = path.suffix.lower()
        if (loader := self._loader(path)) is not None:
            if isinstance(loaded := loader(path), str):
                yield from read_plain(loaded)
            else:
                yield from (Block(part) if isinstance(part, str) else part for part in loaded)
        elif kind in _BINARY:
            yield from _read_binary(path, _BINARY[kind])
        else:
            data, read = path.read_bytes(), _TEXT[kind]
            declared = declared_encoding(data) if read is read_html else None
            text = decode(data, declared or self._encoding)
            if text.count("\0") > len(text) / 20:  # an export may have a stray one
                raise DocumentError("it is not text. Check its extension.")
            yield from read(text.replace("\0", ""))


def _read_binary(path: Path, read: Callable[[Path], Iterator[Block]]) -> Iterator[Block]:
    try:
        yield from read(path)
    except (InvalidInput, OSError, MemoryError):
        raise
    except BaseException as error:
        # The libraries raise what they like at a damaged file, and a Rust panic is no Exception.
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            problem = f"it is damaged, or is not a {path.suffix.lower()} file. Save it again."
            raise DocumentError(problem) from error
        raise


def require_size(path: Path, most: int) -> None:
    if os.path.getsize(path) > most:
        raise DocumentError(f"it is larger than {most:,} bytes. Split it, or raise the limit.")
