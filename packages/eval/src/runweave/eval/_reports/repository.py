"""Stores datasets and reports by name and version. A saved version never changes."""

import json
import re
from pathlib import Path
from typing import Protocol

from anyio import to_thread

from runweave.core import Conflict, NotFound, digest

from .._datasets.dataset import Dataset
from .._inputs.case import Case
from .._inputs.files import StrPath, artifact, invalid_artifact, read_artifact, write_atomically
from .._inputs.validation import require_name
from .report import Report, report_text


class Repository(Protocol):
    """Stores datasets and reports.

    Saving the same content again is harmless, and other content under a name and version that
    are taken raises `Conflict`, even in a race. Loading what was never saved raises `NotFound`.
    """

    async def save_dataset(self, dataset: Dataset) -> None:
        """Keep a dataset under its own name and version."""
        ...

    async def load_dataset(self, name: str, version: str) -> Dataset:
        """Return the dataset saved under this name and version."""
        ...

    async def save_report(self, name: str, version: str, report: Report) -> None:
        """Keep a report under this name and version."""
        ...

    async def load_report(self, name: str, version: str) -> Report:
        """Return the report saved under this name and version."""
        ...


class FileRepository:
    """A `Repository` in a folder, on a file system with hard links. No name can escape it."""

    def __init__(self, folder: StrPath) -> None:
        self._folder = Path(folder)

    async def save_dataset(self, dataset: Dataset) -> None:
        """Keep a dataset under its own name and version."""
        name, version = dataset.name, dataset.version
        cases = [case.to_json() for case in dataset.cases]
        data = artifact("dataset", name=name, version=version, digest=dataset.digest, cases=cases)
        if not await self._create("dataset", name, version, json.dumps(data) + "\n"):
            stored = await self.load_dataset(name, version)
            if stored.digest != dataset.digest:
                raise _taken("dataset", name, version)

    async def load_dataset(self, name: str, version: str) -> Dataset:
        """Return the dataset saved under this name and version."""
        return await to_thread.run_sync(_read_dataset, self._find("dataset", name, version))

    async def save_report(self, name: str, version: str, report: Report) -> None:
        """Keep a report under this name and version."""
        if not await self._create("report", name, version, report_text(report)):
            stored = await self.load_report(name, version)
            if (stored.plan, stored.trials) != (report.plan, report.trials):
                raise _taken("report", name, version)

    async def load_report(self, name: str, version: str) -> Report:
        """Return the report saved under this name and version."""
        return await to_thread.run_sync(Report.load, self._find("report", name, version))

    async def _create(self, kind: str, name: str, version: str, text: str) -> bool:
        path = self._path(kind, name, version)
        return await to_thread.run_sync(lambda: write_atomically(path, text, replace=False))

    def _find(self, kind: str, name: str, version: str) -> Path:
        if not (path := self._path(kind, name, version)).exists():
            raise NotFound(f"There is no {kind} {name!r} of version {version!r}. Save it first.")
        return path

    def _path(self, kind: str, name: str, version: str) -> Path:
        require_name(name, f"A {kind}'s name")
        require_name(version, f"A {kind}'s version")
        return self._folder / f"{kind}s" / _encode(name) / f"{_encode(version)}.json"


def _encode(name: str) -> str:
    """Return a short file name that a person can recognise, distinct even where case is folded."""
    return f"{re.sub('[^A-Za-z0-9]+', '_', name)[:40]}-{digest(name)[:32]}"


def _taken(kind: str, name: str, version: str) -> Conflict:
    return Conflict(f"Version {version!r} of the {kind} {name!r} has other content. Use a new one.")


def _read_dataset(path: Path) -> Dataset:
    data = read_artifact(path, "dataset")
    try:
        dataset = Dataset(data["name"], data["version"], map(Case.from_json, data["cases"]))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise invalid_artifact(path, "its cases are malformed") from None
    if dataset.digest != data.get("digest"):
        raise invalid_artifact(path, "its cases do not match its digest")
    return dataset
