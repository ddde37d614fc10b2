"""Wheels, sdists, SBOMs and checksums, whose bytes depend on the commit and not on the day."""

import json
import sys
from collections.abc import Iterator, Sequence
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

from ._workspace import Package, Refused, clone, packages, pyproject, refuse, run

CHECKSUMS = "SHA256SUMS"


def build(tree: Path, out: Path, names: Sequence[str] = ()) -> None:
    """Write the named packages' files, or all, and their checksums, from a checkout."""
    backend = f"hatchling=={version('hatchling')}"
    if backend not in pyproject(tree)["dependency-groups"]["dev"]:
        raise Refused(f"{backend} is not the pinned backend. Run `uv sync`.")
    epoch = {"SOURCE_DATE_EPOCH": run("git", "log", "-1", "--format=%ct", cwd=tree).strip()}
    # With neither --sdist nor --wheel, uv builds each wheel from its sdist.
    command = "uv", "build", "--no-build-isolation", "--no-create-gitignore", "--out-dir", str(out)
    for choice in [f"--package={name}" for name in names] or ["--all-packages"]:
        run(*command, "--python", sys.executable, choice, cwd=tree, env=epoch)
    run("uv", "lock", "--python", sys.executable, cwd=tree)
    for package in packages(tree).values():
        if not names or package.name in names:
            (out / f"{package.stem}.cdx.json").write_bytes(_sbom(tree, package))
    sums = "".join(f"{digest}  {name}\n" for name, digest in _digests(out).items())
    (out / CHECKSUMS).write_bytes(sums.encode())


def build_twice(root: Path, out: Path, names: Sequence[str] = ()) -> None:
    """Build HEAD in two clones. `out` gets the files only if both agree and twine accepts them."""
    require_empty(out)
    with TemporaryDirectory() as scratch:
        first, second = Path(scratch, "first"), Path(scratch, "second")
        for folder in first, second:
            build(clone(root, "HEAD", folder.with_suffix(".tree")), folder, names)
        differing = {name for name, _ in _digests(first).items() ^ _digests(second).items()}
        refuse(f"Two builds of {name} differ." for name in sorted(differing))
        run(sys.executable, "-m", "twine", "check", "--strict", *distributions(first))
        copytree(first, out, dirs_exist_ok=True)


def require_empty(out: Path) -> None:
    """Refuse a folder in which new files would mix with old."""
    if out.exists() and any(out.iterdir()):
        raise Refused(f"{out} is not empty. Remove it, or choose another folder with --out.")


def distributions(folder: Path) -> list[Path]:
    """The wheels and sdists in a folder."""
    return sorted([*folder.glob("*.whl"), *folder.glob("*.tar.gz")])


def checksum_problems(folder: Path) -> Iterator[str]:
    """Yield each file that is missing, changed or not listed."""
    if not (folder / CHECKSUMS).is_file():
        yield f"{folder} has no {CHECKSUMS}."
        return
    lines = (folder / CHECKSUMS).read_text(encoding="utf-8").splitlines()
    listed = {name: digest for digest, _, name in (line.partition("  ") for line in lines if line)}
    found = _digests(folder)
    for name in sorted(listed.keys() | found.keys()):
        if name not in found:
            yield f"{folder / name} is missing."
        elif listed.get(name) != found[name]:
            yield f"{folder / name} does not match {CHECKSUMS}."


def _digests(folder: Path) -> dict[str, str]:
    files = (file for file in sorted(folder.iterdir()) if file.name != CHECKSUMS)
    return {file.name: sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()}


def _sbom(tree: Path, package: Package) -> bytes:
    """Export a package's SBOM, less the time, the random serial and the index's address."""
    options = "--frozen", "--no-dev", "--all-extras", "--format=cyclonedx1.5"
    sbom = json.loads(run("uv", "export", *options, f"--package={package.name}", cwd=tree))
    del sbom["serialNumber"], sbom["metadata"]["timestamp"]
    for component in sbom["components"]:
        if "purl" in component:
            component["purl"] = component["purl"].partition("?")[0]
        for reference in component.get("externalReferences", []):
            reference["url"] = reference["url"].rpartition("/")[2]  # the name still has its hash
    return f"{json.dumps(sbom, indent=2)}\n".encode()
