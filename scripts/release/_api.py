"""Compares each package's public API with that of its last release."""

from collections.abc import Iterator
from contextlib import suppress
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
    """Yield what each package offered at its revision in `against`, and `root` no longer does.

    What `tool.runweave.corrections` lists word for word mended a wrong result, and is no break.
    """
    corrections = pyproject(root).get("tool", {}).get("runweave", {}).get("corrections", [])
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
            found = [each for each in found if each not in corrections]
            yield from (f"{name}, since {revision}: {each}" for each in dict.fromkeys(found))


class _FrozenIsDataclass(griffe.Extension):
    """Has griffe work out the `__init__` of a class made by runweave's `frozen`."""

    def on_class_instance(self, *, cls: griffe.Class, **_: object) -> None:
        for decorator in cls.decorators:
            if decorator.callable_path.endswith(".frozen"):
                name = griffe.ExprName("dataclass", "dataclasses")
                if isinstance(decorator.value, griffe.ExprCall):
                    decorator.value.function = name
                else:
                    decorator.value = name


def _load(tree: Path, folder: Path) -> griffe.Module:
    """Load the packages merged, as when installed, so that names resolve across them."""
    for source in tree.glob(f"packages/*/src/{FACADE}"):
        copytree(source, folder / FACADE, dirs_exist_ok=True)
    extensions = griffe.load_extensions(_FrozenIsDataclass())
    module = griffe.load(
        FACADE, search_paths=[folder], try_relative_path=False, extensions=extensions
    )
    assert isinstance(module, griffe.Module)
    return module


def _lost_metadata(before: Package, now: Package) -> Iterator[str]:
    for extra in sorted(before.extras.keys() - now.extras.keys()):
        yield f"the extra {extra} was removed"
    for group, name in sorted(before.entry_points.keys() - now.entry_points.keys()):
        yield f"the entry point {name} was removed from {group}"


def _lost_names(package: Package, old: griffe.Module, new: griffe.Module) -> Iterator[str]:
    if package.name == FACADE:  # it only re-exports, and the owners answer for the signatures
        yield from (f"{FACADE}.{name} was removed" for name in _unexported(old, new))
        return
    module = package.module.removeprefix(f"{FACADE}.")
    for name in _unexported(old[module], new[module]):
        if name in new[module].members:  # griffe reports only those that are gone altogether
            yield f"{package.module}.{name} was removed from __all__"
    for breakage in griffe.find_breaking_changes(old[module], new[module]):
        harmless = _only_computed_otherwise(breakage) or _only_moved(breakage)
        internal = breakage.obj.name == "__slots__" or _was_uncallable(breakage, old[module])
        if not (harmless or internal or _only_renamed(breakage, old, new)):
            yield breakage.explain(griffe.ExplanationStyle.MARKDOWN).removeprefix("- ")


def _unexported(old: griffe.Module, new: griffe.Module) -> list[str]:
    return sorted(set(map(str, old.exports or ())) - set(map(str, new.exports or ())))


def _was_uncallable(breakage: griffe.Breakage, old: griffe.Module) -> bool:
    """No user could call a constructor that needed an object of the package's private classes."""
    if breakage.obj.name != "__init__" or not breakage.kind.name.startswith("PARAMETER"):
        return False
    assert breakage.obj.parent is not None
    if (owner := old.members.get(breakage.obj.parent.name)) is None:
        return False
    needed = (each.annotation for each in owner["__init__"].parameters if each.required)
    return any(
        each.canonical_path.startswith(f"{old.path}._") and each.canonical_name not in old.members
        for each in needed
        if isinstance(each, griffe.ExprName | griffe.ExprSubscript)
        if _is_plain_class(each.canonical_path, old)
    )


def _is_plain_class(path: str, tree: griffe.Module) -> bool:
    """A type alias or a protocol may be private, and still describe what a user passes."""
    with suppress(KeyError, griffe.AliasResolutionError):
        found = tree.modules_collection[path]
        return bool(found.is_class) and not any("Protocol" in str(base) for base in found.bases)
    return False


def _only_moved(breakage: griffe.Breakage) -> bool:
    """griffe compares base classes by their paths, which change when a private file moves."""
    if breakage.kind is not griffe.BreakageKind.CLASS_REMOVED_BASE:
        return False
    assert isinstance(breakage.obj, griffe.Class | griffe.Alias)
    kept = {_class_name(base) for base in breakage.obj.bases}
    return all(_class_name(base) in kept for base in breakage.old_value)


def _class_name(base: str | griffe.Expr) -> str:
    return (base if isinstance(base, str) else base.canonical_path).rpartition(".")[2]


def _only_renamed(breakage: griffe.Breakage, old: griffe.Module, new: griffe.Module) -> bool:
    """griffe compares values as written, but a constant may change its name when it moves."""
    before, now = breakage.old_value, breakage.new_value
    if breakage.kind is griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT:
        before, now = before.default, now.default
    elif breakage.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE:
        return False
    return _value(before, old) == _value(now, new)


def _value(written: object, tree: griffe.Module) -> str:
    """Give an expression's text, or for the name of one of our constants, that of its value."""
    if isinstance(written, griffe.ExprName | griffe.ExprAttribute):
        with suppress(KeyError, griffe.AliasResolutionError):
            found = tree.modules_collection[written.canonical_path]
            if found.is_attribute and found.parent.is_module:
                return _value(found.value, tree)
    return str(written)


def _only_computed_otherwise(breakage: griffe.Breakage) -> bool:
    """griffe takes the right side of `self.name = ...` for a value that was promised."""
    return (
        breakage.kind is griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE
        and "instance-attribute" in breakage.obj.labels
        and "class-attribute" not in breakage.obj.labels
        and "dataclass" not in getattr(breakage.obj.parent, "labels", ())
    )
