"""Sources that search a folder's text files and tables, by words or by embeddings."""

import logging
import math
import os
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import mul
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from runweave.core import InvalidInput
from runweave.model import Embedder

from ._given import as_list, require_count
from ._source import Scorer, Source, SourceError, SourceRef, best, found, match, word_match
from .tables import Table, TableError, read_table
from .tables._errors import Messages
from .tables._records import Field, read_normalized
from .tables._text import Text

_log = logging.getLogger("runweave.recipes")


class Folder:
    """The files of some kinds below a root, by their locators: relative paths with `/`."""

    def __init__(self, root: str | os.PathLike[str], extensions: Iterable[str]) -> None:
        self._root = Path(root).absolute()
        self._extensions = tuple(f".{kind.lower().lstrip('.')}" for kind in as_list(extensions))

    def _real_root(self) -> Path:
        if not self._root.is_dir():
            raise SourceError(f"There is no folder {self._root}. Check the path.")
        return self._root.resolve()

    def _offers(self, path: Path) -> bool:
        hidden = any(part.startswith((".", "~$")) for part in path.parts)
        return not hidden and path.name.lower().endswith(self._extensions)

    def files(self) -> Iterator[tuple[str, Path]]:
        def refuse(error: OSError) -> None:
            raise SourceError(f"{error.filename}: {error.strerror}. Check the folder.") from error

        root = self._real_root()
        for parent, folders, names in os.walk(root, onerror=refuse):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(parent, name).relative_to(root) for name in sorted(names)):
                if not self._offers(path):
                    continue
                if Path(os.path.realpath(root / path)).is_relative_to(root):
                    yield path.as_posix(), self.path(path.as_posix())
                else:
                    _log.warning("%s is a link out of %s, and is not searched.", path, root)

    def path(self, locator: str) -> Path:
        root, given = self._real_root(), Path(locator)
        inside = "\0" not in locator and not given.is_absolute() and self._offers(given)
        if not (inside and (path := Path(os.path.realpath(root / given))).is_relative_to(root)):
            kinds = ", ".join(self._extensions)
            raise SourceError(f"{locator!r} is not a {kinds} file in {root}. Use a search result.")
        if not os.path.isfile(path):
            raise SourceError(f"There is no file {locator!r} in {root}. Search again.")
        return path


def read_text(path: Path, encoding: str | None) -> str:
    try:
        text = "".join(Text(path, encoding, Messages(str(path))).lines())
    except TableError as error:
        raise SourceError(error.message) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _FolderSource(Source):
    def __init__(self, id: str, folder: Folder, scorer: Scorer, encoding: str | None) -> None:
        super().__init__(id)
        self._folder, self._scorer, self._encoding = folder, scorer, encoding

    async def search(self, query: str, limit: int = 10) -> list[SourceRef]:
        """Score every file in a thread. One that cannot be read raises, with its name."""
        return best(await run_sync(self._matches, query, abandon_on_cancel=True), limit)

    def _matches(self, query: str) -> list[SourceRef]:
        texts = ((locator, self._text(locator, path)) for locator, path in self._folder.files())
        return [ref for pair in texts for ref in match(self, self._scorer, query, *pair)]

    def _text(self, locator: str, path: Path) -> str:
        return read_text(path, self._encoding)


class FileSystemSource(_FolderSource):
    """The text files below `root`, less hidden ones, searched by their words.

    `scorer(query, text)` replaces the word match, and a file must score above 0.
    """

    content_type = str

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        source_id: str = "files",
        extensions: Iterable[str] = (".md", ".txt"),
        scorer: Scorer = word_match,
        encoding: str | None = None,
    ) -> None:
        super().__init__(source_id, Folder(root, extensions), scorer, encoding)

    async def resolve(self, ref: SourceRef) -> str:
        """Give the file's text, with `\\n` between lines. Nothing outside the root is read."""
        return await run_sync(lambda: read_text(self._folder.path(ref.locator), self._encoding))


class CSVSource(_FolderSource):
    """The tables below `root`, searched by file name, header and every row.

    With `fields`, as for `tables.read_records`, each table has just those columns, and its dates
    and amounts read `2024-03-02` and `-1234.50` however the file spells them.
    """

    content_type = Table

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        source_id: str = "tables",
        extensions: Iterable[str] = (".csv", ".tsv"),
        scorer: Scorer = word_match,
        encoding: str | None = None,
        fields: Mapping[str, Field] | None = None,
        header_line: int | None = None,
    ) -> None:
        if fields and header_line is not None:
            raise InvalidInput("With `fields` the header is found by name. Drop `header_line`.")
        super().__init__(source_id, Folder(root, extensions), scorer, encoding)
        self._fields, self._header_line = dict(fields or {}), header_line

    async def resolve(self, ref: SourceRef) -> Table:
        """Give the file's table, or raise `TableError`. Nothing outside the root is read."""
        return await run_sync(lambda: self._table(self._folder.path(ref.locator)))

    def _table(self, path: Path) -> Table:
        if self._fields:
            return read_normalized(path, self._fields, self._encoding)
        return read_table(path, encoding=self._encoding, header_line=self._header_line)

    def _text(self, locator: str, path: Path) -> str:
        table = self._table(path)
        rows = [" | ".join(row.cells) for row in table.rows]
        rows += (f"Line {line}: {problem}" for line, problem in table.unreadable)
        return "\n".join([locator.rpartition(".")[0], " | ".join(table.columns), *rows])


class _Embedded(NamedTuple):
    text: str
    chunks: list[str]
    vectors: list[list[float]]


class EmbeddingSource(FileSystemSource):
    """The text files below `root`, each scored by the cosine of its chunk nearest to the query.

    `chunk_size` is in characters. Vectors are kept in memory until their file's text changes.
    """

    preferred = True

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        embedder: Embedder,
        chunk_size: int = 800,
        score_threshold: float = 0.0,
        source_id: str = "embeddings",
        extensions: Iterable[str] = (".md", ".txt"),
        encoding: str | None = None,
    ) -> None:
        if not hasattr(embedder, "embed"):
            raise InvalidInput("An EmbeddingSource needs an embedder. See `connect_embedder`.")
        require_count("chunk_size", chunk_size, 1)
        super().__init__(root, source_id=source_id, extensions=extensions, encoding=encoding)
        self._embedder, self._size, self._threshold = embedder, chunk_size, score_threshold
        self._index: dict[str, _Embedded] = {}
        self._indexing = anyio.Lock()

    def invalidate(self) -> None:
        """Forget all vectors, so that the next search embeds every file."""
        self._index = {}

    async def search(self, query: str, limit: int = 10) -> list[SourceRef]:
        """Embed the files that are new or changed, and give those that reach the threshold."""
        async with self._indexing:
            index = self._index
            files = await run_sync(self._chunked, index, abandon_on_cancel=True)
            for locator, file in files.items():
                if not file.vectors:
                    vectors = await self._embed(file.chunks)
                    index[locator] = files[locator] = file._replace(vectors=vectors)
            for gone in index.keys() - files.keys():
                del index[gone]
        if not (files and query.strip()):
            return []
        [wanted] = await self._embed([query])
        return best(await run_sync(self._nearest, files, wanted, abandon_on_cancel=True), limit)

    def _chunked(self, index: dict[str, _Embedded]) -> dict[str, _Embedded]:
        files = {}
        for locator, path in self._folder.files():
            text = self._text(locator, path)
            if (known := index.get(locator)) is not None and known.text == text:
                files[locator] = known
            elif text.strip():
                files[locator] = _Embedded(text, _chunks(text, self._size), [])
        return files

    async def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        if len(vectors := await self._embedder.embed(texts)) != len(texts):
            raise SourceError(f"The embedder gave {len(vectors)} vectors for {len(texts)} texts.")
        lengths = (math.hypot(*vector) or 1.0 for vector in vectors)
        return [[x / n for x in vector] for vector, n in zip(vectors, lengths, strict=True)]

    def _nearest(self, files: dict[str, _Embedded], wanted: list[float]) -> list[SourceRef]:
        refs = []
        for locator, (text, chunks, vectors) in files.items():
            if any(len(vector) != len(wanted) for vector in vectors):
                raise SourceError("The embedder's vectors have changed size. Call `invalidate()`.")
            scores = [sum(map(mul, vector, wanted)) for vector in vectors]
            if (score := max(scores)) >= self._threshold:
                refs.append(found(self, locator, text, score, chunks[scores.index(score)]))
        return refs


def _chunks(text: str, size: int) -> list[str]:
    """Pack whole paragraphs into chunks, and cut only one that is too long by itself."""
    chunks: list[str] = []
    for paragraph in text.split("\n\n"):
        for piece in textwrap.wrap(" ".join(paragraph.split()), size):
            if chunks and len(chunks[-1]) + len(piece) < size:
                chunks[-1] += f"\n{piece}"
            else:
                chunks.append(piece)
    return chunks
