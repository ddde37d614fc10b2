"""The workspace's packages, as their metadata and the git tags describe them."""

import subprocess
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import environ
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

FACADE = "runweave"
TIERS = ("stable", "growing", "edge")


class Refused(Exception):
    """The release cannot go on, for the reasons in the message, one a line."""


def refuse(problems: Iterable[str]) -> None:
    """Raise `Refused` if there is any problem."""
    if message := "\n".join(problems):
        raise Refused(message)


def run(*command: str | Path, cwd: Path | None = None, env: Mapping[str, str] = {}) -> str:
    """Give what a command prints, or raise `Refused` with it."""
    done = subprocess.run(command, cwd=cwd, env={**environ, **env}, capture_output=True, text=True)
    if done.returncode:
        raise Refused(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def clone(root: Path, revision: str, folder: Path) -> Path:
    """Check a revision out into a new folder, which thus holds nothing that git ignores."""
    commit = run("git", "rev-parse", "--verify", f"{revision}^{{commit}}", cwd=root).strip()
    run("git", "clone", "--quiet", "--shared", "--no-checkout", root, folder)
    run("git", "checkout", "--quiet", commit, cwd=folder)
    return folder


def pyproject(folder: Path) -> dict[str, Any]:
    """Read the `pyproject.toml` of a folder."""
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True, slots=True)
class Package:
    """One folder of `packages/`."""

    folder: Path
    name: str
    version: str
    tier: str | None
    dependencies: list[Requirement]
    extras: dict[str, list[Requirement]]
    entry_points: dict[tuple[str, str], str]

    @classmethod
    def read(cls, folder: Path) -> "Package":
        """Read the project in a folder."""
        config = pyproject(folder)
        project = config["project"]
        groups = {"console_scripts": project.get("scripts", {}), **project.get("entry-points", {})}
        return cls(
            folder,
            project["name"],
            project["version"],
            config.get("tool", {}).get("runweave", {}).get("tier"),
            [Requirement(text) for text in project.get("dependencies", [])],
            {
                extra: [Requirement(text) for text in texts]
                for extra, texts in project.get("optional-dependencies", {}).items()
            },
            {(group, name): to for group, each in groups.items() for name, to in each.items()},
        )

    @property
    def module(self) -> str:
        """What a user imports."""
        return self.name.replace("-", ".", 1).replace("-", "_")

    @property
    def stem(self) -> str:
        """How the names of its built files start."""
        return f"{self.name.replace('-', '_')}-{self.version}"

    @property
    def tag(self) -> str:
        """The tag that releases this version."""
        return f"{self.name}-v{self.version}"

    @property
    def requirements(self) -> list[Requirement]:
        """Its dependencies, and those of every extra."""
        return [*self.dependencies, *(each for extra in self.extras.values() for each in extra)]


def packages(root: Path) -> dict[str, Package]:
    """Every package of a checkout, by name."""
    found = (Package.read(file.parent) for file in sorted(root.glob("packages/*/pyproject.toml")))
    return {package.name: package for package in found}


def is_ours(name: str) -> bool:
    """Whether a distribution is the facade or one of its siblings."""
    return name.partition("-")[0] == FACADE


def released(root: Path) -> dict[str, dict[Version, str]]:
    """The tag of each released version, by package."""
    tags: dict[str, dict[Version, str]] = {}
    for tag in run("git", "tag", "--list", f"{FACADE}*-v*", cwd=root).split():
        name, _, version = tag.rpartition("-v")
        try:
            parsed = Version(version)
        except InvalidVersion:
            continue
        tags.setdefault(name, {})[parsed] = tag
    return tags
