"""Uploads released files, dependencies first, in a way that is safe to repeat."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import Path as ZipPath

from packaging.requirements import Requirement

from ._artifacts import checksum_problems, distributions
from ._workspace import Refused, is_ours, refuse, run


@dataclass(frozen=True, slots=True)
class Upload:
    """One version of one package, and the siblings that it or its extras need."""

    name: str
    version: str
    files: list[Path]
    needs: list[Requirement]


def plan(folders: Sequence[Path]) -> list[Upload]:
    """Verify the folders' checksums, and order their packages so each follows those it needs."""
    refuse(problem for folder in folders for problem in checksum_problems(folder))
    uploads: dict[str, Upload] = {}
    for upload in (_read(wheel) for folder in folders for wheel in sorted(folder.glob("*.whl"))):
        if uploads.setdefault(upload.name, upload) is not upload:
            raise Refused(f"{upload.name} is there twice. Publish one version at a time.")
    if not uploads:
        raise Refused("There is no wheel to publish.")
    graph = {name: [need.name for need in upload.needs] for name, upload in uploads.items()}
    return [uploads[name] for name in TopologicalSorter(graph).static_order() if name in uploads]


def _read(wheel: Path) -> Upload:
    stem = "-".join(wheel.name.split("-")[:2])
    built = PathDistribution(ZipPath(wheel, f"{stem}.dist-info/"))
    needs = (Requirement(text) for text in built.requires or ())
    return Upload(
        built.name,
        built.version,
        [
            file
            for file in distributions(wheel.parent)
            if file.name in (wheel.name, f"{stem}.tar.gz")
        ],
        [need for need in needs if is_ours(need.name) and need.name != built.name],
    )


def publish(uploads: Sequence[Upload], *, upload_url: str, index_url: str) -> None:
    """Upload in order. A file that the index has is skipped if identical, and refused if not."""
    refuse(_unpublished(uploads, index_url))
    for upload in uploads:
        urls = f"--publish-url={upload_url}", f"--check-url={index_url}"
        if subprocess.run(["uv", "publish", "--no-config", *urls, *upload.files]).returncode:
            raise Refused(f"Publishing stopped at {upload.name} {upload.version}.")


def _unpublished(uploads: Sequence[Upload], index_url: str) -> Iterator[str]:
    """Yield the siblings that neither these uploads nor the index can supply."""
    versions = {upload.name: upload.version for upload in uploads}
    wanted = {
        f"{need.name}{need.specifier}"
        for upload in uploads
        for need in upload.needs
        if need.name not in versions or versions[need.name] not in need.specifier
    }
    options = ["--dry-run", "--no-deps", "--reinstall", "--refresh", "--no-config"]
    options += [f"--python={sys.executable}", f"--default-index={index_url}"]
    for need in sorted(wanted):
        try:
            run("uv", "pip", "install", *options, need)
        except Refused as error:
            yield f"Publish {need} first. {error}"
