"""Compares each package's public API with that of its last release."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory, mkdtemp

import griffe

from ._workspace import FACADE, Package, Refused, clone, packages, pyproject, released, run


def baselines(root: Path, releasing: str | None = None) -> dict[str, str]:
    """Each package's newest tag, `releasing` aside. One never released is left out."""
    earlier = {
        name: [tags[version] for version in sorted(tags) if tags[version] != releasing]
        for name, tags in released(root).items()
    }
    return {name: tags[-1] for name, tags in earlier.items() if tags}


def untagged_baseline(root: Path) -> dict[str, str]:
    """The released commit that `tool.runweave.baseline` names, for each package that it holds."""
    commit = pyproject(root).get("tool", {}).get("runweave", {}).get("baseline")
    if commit is None:
        return {}
    with TemporaryDirectory() as scratch:
        try:
            tree = clone(root, commit, Path(scratch, "tree"))
        except Refused as error:
            raise Refused(
                f"The API's baseline, {commit}, is not in this clone. Run `git fetch --unshallow`."
            ) from error
        return dict.fromkeys(packages(tree), commit)


def breaks(root: Path, against: dict[str, str]) -> Iterator[str]:
    """Yield what each package offered at its revision in `against`, and `root` no longer does."""
    with TemporaryDirectory() as scratch:

        @cache
        def state(commit: str | None) -> tuple[dict[str, Package], griffe.Module]:
            folder = Path(mkdtemp(dir=scratch))
            tree = clone(root, commit, folder / "tree") if commit else root
            return packages(tree), _load(tree, folder)

        for name, revision in against.items():
            before, old = state(run("git", "rev-list", "-1", revision, cwd=root).strip())
            now, new = state(None)
            if name not in before:
                continue
            if name not in now:
                yield f"{name}, since {revision}: the package was removed"
                continue
            found = [*_lost_metadata(before[name], now[name]), *_lost_names(now[name], old, new)]
            yield from (f"{name}, since {revision}: {each}" for each in dict.fromkeys(found))


def _load(tree: Path, folder: Path) -> griffe.Module:
    """Load the packages merged, as when installed, so that names resolve across them."""
    for source in tree.glob(f"packages/*/src/{FACADE}"):
        copytree(source, folder / FACADE, dirs_exist_ok=True)
    module = griffe.load(FACADE, search_paths=[folder], try_relative_path=False)
    assert isinstance(module, griffe.Module)
    return module


def _lost_metadata(before: Package, now: Package) -> Iterator[str]:
    for extra in sorted(before.extras.keys() - now.extras.keys()):
        yield f"the extra {extra} was removed"
    for group, name in sorted(before.entry_points.keys() - now.entry_points.keys()):
        yield f"the entry point {name} was removed from {group}"


def _lost_names(package: Package, old: griffe.Module, new: griffe.Module) -> Iterator[str]:
    if package.name == FACADE:  # it only re-exports, and the owners answer for the signatures
        lost = set(map(str, old.exports or ())) - set(map(str, new.exports or ()))
        yield from (f"{FACADE}.{name} was removed" for name in sorted(lost))
        return
    module = package.module.removeprefix(f"{FACADE}.")
    for breakage in griffe.find_breaking_changes(old[module], new[module]):
        if not _only_computed_otherwise(breakage):
            yield breakage.explain(griffe.ExplanationStyle.MARKDOWN).removeprefix("- ")


def _only_computed_otherwise(breakage: griffe.Breakage) -> bool:
    """griffe takes the right side of `self.name = ...` for a value that was promised."""
    return (
        breakage.kind is griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE
        and "instance-attribute" in breakage.obj.labels
        and "class-attribute" not in breakage.obj.labels
        and "dataclass" not in getattr(breakage.obj.parent, "labels", ())
    )
