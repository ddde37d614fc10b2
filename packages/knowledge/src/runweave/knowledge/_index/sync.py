"""Brings an index into line with a folder.

Files are stored in batches, each file whole, and then the passages that lack a vector are embedded
in batches. What is left to do is read from the index, so a sync that was killed just goes on.
"""

import os
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from anyio.to_thread import run_sync

from .._databases.protocol import Database, Document, File
from .._documents.folder import Entry, walk
from .._ranking.vectors import Vectors
from .scan import Scan, in_context, storable_name

_BATCH_SECONDS = 0.5
_BATCH_TEXTS = 32


@dataclass(slots=True)
class SyncReport:
    """What a sync found and did. Files are named by their paths below the folder."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: int = 0
    problems: dict[str, str] = field(default_factory=dict)
    """Each file that could not be read, or only in part, with the cause and the way out."""
    skipped: list[str] = field(default_factory=list)
    """The files of a kind that has no loader."""
    embedded: int = 0
    """How many passages were embedded."""
    embedder_changed: bool = False
    """Whether the index had another embedder's vectors, so that all were made again."""
    moved_from: list[str] = field(default_factory=list)
    """Where the index had this folder before it was moved. It has been dropped from there."""
    missing_folders: list[str] = field(default_factory=list)
    """Other folders in the index that are no longer there. They are searched until removed."""


@dataclass(frozen=True, slots=True)
class SyncProgress:
    """How far a sync is: in files while `reading`, and in passages while `embedding`."""

    stage: Literal["reading", "embedding"]
    done: int
    total: int


Progress = Callable[[SyncProgress], object]
Embed = Callable[[list[str]], Awaitable[Vectors]]


async def sync_files(
    db: Database, root: Path, scan: Scan, stored: Mapping[str, File], progress: Progress
) -> SyncReport:
    report, entries = SyncReport(), list[Entry]()
    for entry in await run_sync(lambda: list(walk(root))):
        entry = entry._replace(name=storable_name(entry.name))
        if entry.problem or scan.reader.method(entry.path):
            entries.append(entry)
        else:
            report.skipped.append(entry.name)
    report.removed = sorted(stored.keys() - {entry.name for entry in entries})
    if report.removed:
        await db.delete(scan.folder, report.removed)
    remaining, done = iter(entries), 0
    while batch := await run_sync(_examine_some, scan, remaining, stored):
        if news := [one for one in batch if _note(report, one, stored.get(one.file.path))]:
            await db.write(scan.folder, news)
        progress(SyncProgress("reading", done := done + len(batch), len(entries)))
    await _drop_earlier_places(db, scan.folder, report)
    if report.removed or report.changed or report.moved_from:
        await db.tidy()
    return report


async def has_labels(db: Database, folder: str) -> bool:
    """Say whether a file below a folder has labels, whichever folder it was synced with."""
    root = Path(folder)
    for other in await db.folders():
        if root.is_relative_to(other) or Path(other).is_relative_to(root):
            labelled = (Path(other, file.path) for file in await db.files(other) if file.labels)
            if any(path.is_relative_to(root) for path in labelled):
                return True
    return False


async def _drop_earlier_places(db: Database, folder: str, report: SyncReport) -> None:
    """Drop another path to this folder, and a folder that is gone and had mostly the same files."""
    for other in await db.folders():
        is_there = os.path.isdir(other)
        if other == folder or (is_there and os.path.realpath(other) != os.path.realpath(folder)):
            continue
        old, new = await db.files(other), {file.path: file for file in await db.files(folder)}
        kept = [file for file in old if file.path in new and new[file.path].labels == file.labels]
        if 2 * sum(is_there or new[file.path] == file for file in kept) >= len(old):
            await db.delete(other, [file.path for file in old])
            report.moved_from.append(other)
        elif not is_there:
            report.missing_folders.append(other)


def _examine_some(
    scan: Scan, entries: Iterator[Entry], stored: Mapping[str, File]
) -> list[Document]:
    batch, end = [], time.monotonic() + _BATCH_SECONDS
    for entry in entries:
        batch.append(scan.examine(entry, stored.get(entry.name)))
        if time.monotonic() > end:
            break
    return batch


def _note(report: SyncReport, document: Document, stored: File | None) -> bool:
    """Put a file in the report, and say whether it must be written."""
    if (file := document.file).problem:
        report.problems[file.path] = file.problem
    if file == stored:
        report.unchanged += not file.problem
    elif stored is not None:
        report.changed.append(file.path)
    elif document.passages or not file.problem:
        report.added.append(file.path)
    return file != stored


async def sync_vectors(
    db: Database, embedder: str, embed: Embed, progress: Progress, *, anew: bool
) -> int:
    """Embed the passages that lack a vector, or with `anew` all, and give their number."""
    done = after = total = 0
    while batch := await db.to_embed(after, _BATCH_TEXTS, every=anew):
        texts = {content: in_context(block) for _, content, block in batch}
        vectors = await embed(list(texts.values()))
        if anew:  # not before now, so that an embedder that fails costs no vectors
            await db.drop_vectors()
        await db.add_vectors(embedder, list(texts), vectors)
        total = total or len(texts) + await db.count_unembedded()
        after, done, anew = batch[-1][0], done + len(texts), False
        progress(SyncProgress("embedding", done, max(done, total)))
    if anew:  # there is no passage
        await db.drop_vectors()
    return done
