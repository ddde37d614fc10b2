"""An index in one SQLite file: FTS5 for words, and NumPy over stored vectors for meaning.

No extension is loaded. Each method is one transaction in a worker thread, so none spans an await.
"""

import json
import sqlite3
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from anyio.to_thread import run_sync

from runweave.core import InvalidInput, StorageError

from .._ranking.fts import CREATE_WORDS, any_of
from .._ranking.fusion import Ranking
from .._ranking.vectors import Vectors, nearest
from .._values import Block, Hit, Labels
from .protocol import FORMAT, Document, Embedding, File, hit_of, require_embedding, require_format

P = ParamSpec("P")
T = TypeVar("T")

_APPLICATION_ID = 0x72776B62  # "rwkb"
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS state (changes INTEGER NOT NULL, embedder TEXT, dimensions INTEGER);
INSERT INTO state (changes) SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM state);
CREATE TABLE IF NOT EXISTS files (
    file INTEGER PRIMARY KEY, folder TEXT NOT NULL, path TEXT NOT NULL, version TEXT NOT NULL,
    labels TEXT NOT NULL, problem TEXT NOT NULL, UNIQUE (folder, path));
CREATE TABLE IF NOT EXISTS labels (
    key TEXT, value TEXT, file INTEGER, PRIMARY KEY (key, value, file)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS labels_by_file ON labels (file);
CREATE TABLE IF NOT EXISTS passages (
    row INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER NOT NULL, id TEXT NOT NULL,
    content TEXT NOT NULL, block TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS passages_by_file ON passages (file);
CREATE INDEX IF NOT EXISTS passages_by_id ON passages (id);
CREATE INDEX IF NOT EXISTS passages_by_content ON passages (content);
CREATE TABLE IF NOT EXISTS vectors (content TEXT PRIMARY KEY, vector BLOB NOT NULL);
{CREATE_WORDS};
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_UNEMBEDDED = "NOT EXISTS (SELECT 1 FROM vectors WHERE vectors.content = passages.content)"


class _Loaded(NamedTuple):
    """Every vector, as of a count of `changes`, with the row of its passage."""

    changes: int
    rows: Any
    vectors: Vectors


def _transaction(
    begin: str,
) -> Callable[
    [Callable[Concatenate["Sqlite", P], T]],
    Callable[Concatenate["Sqlite", P], Coroutine[Any, Any, T]],
]:
    def decorate(method: Any) -> Any:
        @wraps(method)
        async def call(self: "Sqlite", *args: Any, **options: Any) -> Any:
            return await run_sync(self._locked, begin, partial(method, self, *args, **options))

        return call

    return decorate


_alone, _reads, _writes = _transaction(""), _transaction("BEGIN"), _transaction("BEGIN IMMEDIATE")


class Sqlite:
    _db: sqlite3.Connection

    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.Lock()
        self._loaded: _Loaded | None = None

    def _locked(self, begin: str, work: Callable[[], T]) -> T:
        with self._lock:
            try:
                if not begin:
                    return work()
                with self._db:
                    self._db.execute(begin)
                    return work()
            except (sqlite3.Error, OSError) as error:
                problem = f"The index {self._path} cannot be used: {error}. Check the file."
                raise StorageError(problem) from error

    def _one(self, sql: str, *values: object) -> Any:
        row = self._db.execute(sql, values).fetchone()
        return row and row[0]

    @_alone
    def open(self) -> None:
        Path(self._path).parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(
            self._path, timeout=60, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    def _prepare(self) -> None:
        tables, application, version = self._db.execute(
            "SELECT (SELECT count(*) FROM sqlite_master), * "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise InvalidInput(f"{self._path} is a database, but no index. Choose another file.")
        require_format(version, self._path)
        self._db.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
        if not tables:
            self._db.executescript(_SCHEMA)
            # Unlike other statements, this one does not wait for a process that opens it too.
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA journal_mode = WAL")

    @_alone
    def close(self) -> None:
        self._loaded = None
        self._db.close()

    @_reads
    def folders(self) -> list[str]:
        return [folder for (folder,) in self._db.execute("SELECT DISTINCT folder FROM files")]

    @_reads
    def files(self, folder: str) -> list[File]:
        sql = "SELECT path, version, labels, problem FROM files WHERE folder = ?"
        rows = self._db.execute(sql, [folder])
        return [File(path, version, json.loads(labels), why) for path, version, labels, why in rows]

    @_reads
    def is_labelled(self) -> bool:
        return self._db.execute("SELECT 1 FROM labels LIMIT 1").fetchone() is not None

    @_writes
    def write(self, folder: str, documents: Sequence[Document]) -> None:
        db = self._db
        for document in documents:
            file = document.file
            db.execute(
                "INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (folder, path) "
                "DO UPDATE SET version = excluded.version, labels = excluded.labels, "
                "problem = excluded.problem",
                [folder, file.path, file.version, json.dumps(file.labels), file.problem],
            )
            number = self._number_of(folder, file.path)
            db.execute("DELETE FROM labels WHERE file = ?", [number])
            labels = [(*label, number) for label in file.labels.items()]
            db.executemany("INSERT INTO labels VALUES (?, ?, ?)", labels)
            if document.passages is not None:
                self._clear(number)
                for id, block, terms, content in document.passages:
                    values = [number, id, content, json.dumps(block.to_json(), ensure_ascii=False)]
                    added = db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", values)
                    sql = "INSERT INTO words (rowid, terms) VALUES (?, ?)"
                    db.execute(sql, [added.lastrowid, terms])
        self._changed()

    def _number_of(self, folder: str, path: str) -> Any:
        return self._one("SELECT file FROM files WHERE folder = ? AND path = ?", folder, path)

    def _clear(self, file: int) -> None:
        rows = self._db.execute("SELECT row FROM passages WHERE file = ?", [file]).fetchall()
        self._db.executemany("DELETE FROM words WHERE rowid = ?", rows)
        self._db.execute("DELETE FROM passages WHERE file = ?", [file])

    def _changed(self) -> None:
        self._db.execute("UPDATE state SET changes = changes + 1")

    @_writes
    def delete(self, folder: str, paths: Sequence[str]) -> None:
        for path in paths:
            self._clear(number := self._number_of(folder, path))
            self._db.execute("DELETE FROM labels WHERE file = ?", [number])
            self._db.execute("DELETE FROM files WHERE file = ?", [number])
        self._changed()

    @_writes
    def tidy(self) -> None:
        self._db.execute("DELETE FROM vectors WHERE content NOT IN (SELECT content FROM passages)")

    @_alone
    def scrub(self) -> None:
        self._db.execute("INSERT INTO words (words) VALUES ('rebuild')")
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _embedding(self) -> Embedding | None:
        embedder, dimensions = self._db.execute("SELECT embedder, dimensions FROM state").fetchone()
        return None if embedder is None else Embedding(embedder, dimensions)

    @_reads
    def embedding(self) -> Embedding | None:
        return self._embedding()

    @_writes
    def drop_vectors(self) -> None:
        self._db.execute("DELETE FROM vectors")
        self._db.execute("UPDATE state SET embedder = NULL, dimensions = NULL")
        self._changed()

    @_reads
    def to_embed(self, after: int, limit: int, *, every: bool) -> list[tuple[int, str, Block]]:
        sql = f"SELECT row, content, block FROM passages WHERE row > ? AND (? OR {_UNEMBEDDED})"
        found = self._db.execute(f"{sql} ORDER BY row LIMIT ?", [after, every, limit])
        return [(row, content, Block.from_json(json.loads(block))) for row, content, block in found]

    @_reads
    def count_unembedded(self) -> int:
        return int(self._one(f"SELECT count(DISTINCT content) FROM passages WHERE {_UNEMBEDDED}"))

    @_reads
    def first_embedded(self) -> "tuple[Block, Vectors] | None":
        import numpy as np

        sql = "SELECT block, vector FROM passages CROSS JOIN vectors USING (content) ORDER BY row"
        if (found := self._db.execute(f"{sql} LIMIT 1").fetchone()) is None:
            return None
        return Block.from_json(json.loads(found[0])), np.frombuffer(found[1], "<f4")

    @_writes
    def add_vectors(self, embedder: str, contents: Sequence[str], vectors: Vectors) -> None:
        require_embedding(self._embedding(), given := Embedding(embedder, vectors.shape[1]))
        self._db.execute("UPDATE state SET embedder = ?, dimensions = ?", given)
        rows = zip(contents, (vector.tobytes() for vector in vectors), strict=True)
        self._db.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
        self._changed()

    @_reads
    def by_words(self, terms: Sequence[str], labels: Labels, limit: int) -> Ranking:
        rows, values = _rows_with(labels)
        # The plus keeps SQLite from running the whole match once for each allowed row.
        where = f"WHERE +rowid IN ({rows})" if labels else ""
        sql = f"SELECT rowid, -bm25(words) FROM words(?) {where} ORDER BY 2 DESC, 1 LIMIT ?"
        return self._db.execute(sql, [any_of(terms), *values, limit]).fetchall()

    by_phrases = by_words  # to FTS5 a phrase is one more term

    @_reads
    def by_vector(self, vector: Vectors, labels: Labels, limit: int) -> Ranking:
        import numpy as np

        changes, among = self._one("SELECT changes FROM state"), None
        if self._loaded is None or self._loaded.changes != changes:
            self._loaded = None  # so that two copies are never held
            self._loaded = self._load(changes, len(vector))
        _, rows, vectors = self._loaded
        if labels:
            allowed = [row for (row,) in self._db.execute(*_rows_with(labels))]
            among = np.flatnonzero(np.isin(rows, allowed))
        return [(int(rows[at]), score) for at, score in nearest(vectors, vector, limit, among)]

    def _load(self, changes: int, dimensions: int) -> _Loaded:
        import numpy as np

        most, count = self._one("SELECT count(*) FROM passages"), 0
        rows, vectors = np.empty(most, np.int64), np.empty((most, dimensions), np.float32)
        for row, blob in self._db.execute(
            "SELECT row, vector FROM vectors CROSS JOIN passages USING (content)"
        ):
            rows[count], vectors[count] = row, np.frombuffer(blob, "<f4")
            count += 1
        return _Loaded(changes, rows[:count], vectors[:count])

    @_reads
    def hits(self, rows: Sequence[int]) -> dict[int, Hit]:
        found = self._db.execute(
            "SELECT row, id, path, labels, block FROM passages JOIN files USING (file) "
            "WHERE row IN (SELECT value FROM json_each(?))",
            [json.dumps(list(rows))],
        )
        return {row: hit_of(*columns) for row, *columns in found}

    @_reads
    def rows_of(self, id: str) -> list[int]:
        return [row for (row,) in self._db.execute("SELECT row FROM passages WHERE id = ?", [id])]


def _rows_with(labels: Labels) -> tuple[str, list[str]]:
    files = " INTERSECT ".join(
        ["SELECT file FROM labels WHERE key = ? AND value = ?"] * len(labels)
    )
    values = [text for label in labels.items() for text in label]
    return f"SELECT row FROM passages WHERE file IN ({files})", values
