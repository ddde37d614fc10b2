"""Rules for what the packages bring with them: its source, its licence and its advisories."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from datetime import date
from importlib.metadata import PackageMetadata, PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ._workspace import Refused, is_ours, packages, pyproject, run

ALLOWED = {
    *("MIT", "MIT-0", "0BSD", "BSD-2-Clause", "BSD-3-Clause", "Apache-2.0"),
    *("ISC", "PSF-2.0", "Zlib", "CC0-1.0", "MPL-2.0"),
}
# How metadata older than SPDX expressions spells the same, in a classifier or in `License`.
SPELLINGS = {
    "MIT License",
    "BSD License",
    "3-Clause BSD License",
    "Apache Software License",
    "Apache 2.0",
    "ISC License (ISCL)",
    "Python Software Foundation License",
    "Mozilla Public License 2.0 (MPL 2.0)",
    # pypdfium2. What its wheel bundles with PDFium is permissive too, such as FreeType and zlib.
    "BSD-3-Clause, Apache-2.0, dependency licenses",
}


def source_problems(root: Path) -> Iterator[str]:
    """Resolution is fixed by date, and the lock file holds one index and nothing from git."""
    if "exclude-newer" not in pyproject(root).get("tool", {}).get("uv", {}):
        yield "Resolution is not fixed by date. Set tool.uv.exclude-newer."
    locked = tomllib.loads((root / "uv.lock").read_text(encoding="utf-8"))["package"]
    sources = {each["name"]: each["source"] for each in locked if not is_ours(each["name"])}
    for name, source in sources.items():
        if "registry" not in source:
            yield f"{name} does not come from the index."
    if len({source["registry"] for source in sources.values() if "registry" in source}) > 1:
        yield "uv.lock uses more than one index."


def licence_problems(root: Path) -> Iterator[str]:
    """All that any extra installs on this platform has an allowed licence."""
    wanted = (each for package in packages(root).values() for each in package.requirements)
    for name, metadata in sorted(_closure(wanted).items()):
        stated = _licences(metadata)
        if not stated or not all(each in SPELLINGS or _allows(each) for each in stated):
            yield f"{name}: the licence ({', '.join(stated)[:80] or 'unknown'}) is not allowed."


def _closure(requirements: Iterable[Requirement]) -> dict[str, PackageMetadata]:
    found: dict[str, PackageMetadata] = {}
    pending, seen = [(each, "") for each in requirements], set()
    while pending:
        requirement, extra = pending.pop()
        name, marker = canonicalize_name(requirement.name), requirement.marker
        if is_ours(name) or (marker and not marker.evaluate({"extra": extra})):
            continue
        try:
            installed = distribution(name)
        except PackageNotFoundError:
            raise Refused(f"{name} is not installed. Run `uv sync`.") from None
        found[name] = installed.metadata
        for extra in "", *requirement.extras:
            if (name, extra) not in seen:
                seen.add((name, extra))
                pending += [(Requirement(text), extra) for text in installed.requires or ()]
    return found


def _licences(metadata: PackageMetadata) -> list[str]:
    classifiers = [
        each.rpartition(" :: ")[2]
        for each in metadata.get_all("Classifier") or ()
        if each.startswith("License :: ") and each != "License :: OSI Approved"
    ]
    return (
        metadata.get_all("License-Expression") or classifiers or metadata.get_all("License") or []
    )


def _allows(expression: str) -> bool:
    """Evaluate an SPDX expression from its innermost brackets out."""
    if inner := re.search(r"\(([^()]*)\)", expression):
        verdict = "MIT" if _allows(inner[1]) else "other"
        return _allows(expression[: inner.start()] + verdict + expression[inner.end() :])
    return any(set(choice.split(" AND ")) <= ALLOWED for choice in expression.split(" OR "))


def excused(root: Path, today: date) -> list[str]:
    """The advisories in `tool.runweave.advisories`. Each must have a reason and not be expired."""
    advisories = pyproject(root).get("tool", {}).get("runweave", {}).get("advisories", {})
    for name, exception in advisories.items():
        if not exception.get("reason") or type(exception.get("expires")) is not date:
            raise Refused(f"The exception for {name} needs a `reason`, and a date as `expires`.")
        if exception["expires"] < today:
            raise Refused(f"The exception for {name} expired on {exception['expires']}.")
    return list(advisories)


def audit(root: Path, service: str | None = None) -> None:
    """Ask an OSV service about the locked runtime dependencies. No answer is a refusal too."""
    options = [f"--ignore={name}" for name in excused(root, date.today())]
    options += [f"--service-url={service}"] if service else []
    run("uv", "audit", "--frozen", "--no-dev", *options, cwd=root)
