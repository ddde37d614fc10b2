"""Rules for versions, tiers and tags. Each function yields what breaks its rule."""

import re
from collections.abc import Iterator
from importlib.metadata import version as installed
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from ._workspace import TIERS, Package, is_ours, packages, released, run


def metadata_problems(root: Path) -> Iterator[str]:
    """Versions are SemVer, requirements are bounded, and no tier rests on a faster one."""
    workspace = packages(root)
    for package in workspace.values():
        if not re.fullmatch(r"\d+\.\d+\.\d+", package.version):
            yield f"{package.name}: the version {package.version} is not MAJOR.MINOR.PATCH."
        if package.tier not in TIERS:
            yield f"{package.name}: set tool.runweave.tier to one of {', '.join(TIERS)}."
        for requirement in package.requirements:
            if requirement.name != package.name and (fault := _fault(requirement, workspace)):
                yield f"{package.name}: {requirement} {fault}."
        for requirement in package.dependencies:
            if (sibling := workspace.get(requirement.name)) and _pace(sibling) > _pace(package):
                yield f"{package.name} is {package.tier}, but needs {sibling.name}, {sibling.tier}."


def _pace(package: Package) -> int:
    return TIERS.index(package.tier) if package.tier in TIERS else 0


def _fault(requirement: Requirement, workspace: dict[str, Package]) -> str | None:
    operators = {clause.operator for clause in requirement.specifier}
    if requirement.url:
        return "is required by URL or path"
    if ">=" not in operators:
        return "has no lower bound"
    if not is_ours(requirement.name):
        return None
    if "<" not in operators:
        return "is a sibling with no upper bound"
    sibling = workspace.get(requirement.name)
    if sibling is None or sibling.version not in requirement.specifier:
        return "matches no package of the workspace"
    return None


def untested_bounds(root: Path) -> Iterator[str]:
    """In an environment resolved with `lowest-direct`, each lower bound is what is installed."""
    for package in packages(root).values():
        for requirement in package.requirements:
            if is_ours(requirement.name):
                continue
            lowest = Version(installed(requirement.name))
            for clause in requirement.specifier:
                bound = Version(clause.version).release
                if clause.operator == ">=" and lowest.release[: len(bound)] != bound:
                    yield f"{package.name}: {requirement} can be tested only from {lowest}."


def tree_problems(root: Path) -> Iterator[str]:
    """What is checked is what is committed, and every earlier release can be seen."""
    if changes := run("git", "status", "--porcelain", cwd=root):
        yield f"The tree is dirty. Commit or remove:\n{changes.rstrip()}"
    if run("git", "rev-parse", "--is-shallow-repository", cwd=root).strip() == "true":
        yield "A shallow clone hides earlier releases. Run `git fetch --unshallow --tags`."


def tag_problems(root: Path, tag: str) -> Iterator[str]:
    """The tag agrees with the metadata and the changelog, is the newest, and does not move."""
    package = packages(root).get(tag.rpartition("-v")[0])
    if package is None:
        yield f"The tag {tag} names no package. Write it like runweave-core-v0.1.0."
        return
    if tag != package.tag:
        yield f"The tag {tag} disagrees with the metadata, which says {package.tag}."
        return
    if not notes(root, package):
        yield f"CHANGELOG.md has no entry under `## {package.name} {package.version}`."
    history = released(root).get(package.name, {})
    if history and max(history) > Version(package.version):
        yield f"{history[max(history)]} is already released. Choose a higher version."
    if tag in history.values():
        tagged, head = run("git", "rev-parse", f"{tag}^{{commit}}", "HEAD", cwd=root).split()
        if tagged != head:
            yield f"{tag} names another commit, and tags never move. Choose a higher version."


def notes(root: Path, package: Package) -> str:
    """The changelog's text for this version. One heading may list several, split by commas."""
    changelog = (root / "CHANGELOG.md").read_text(encoding="utf-8")
    for section in re.split(r"^## ", changelog, flags=re.M)[1:]:
        heading, _, text = section.partition("\n")
        if f"{package.name} {package.version}" in heading.strip().split(", "):
            return text.strip()
    return ""
