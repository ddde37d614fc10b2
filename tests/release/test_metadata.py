"""The packages' metadata, the facade's extras, the bundle and the source agree."""

import ast
import re
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.utils import canonicalize_name

from scripts.release._dependencies import licence_problems, source_problems
from scripts.release._versions import metadata_problems, notes
from scripts.release._workspace import Package, is_ours, packages, pyproject
from tests.release.support import ROOT

PACKAGES = packages(ROOT)
FACADE = PACKAGES["runweave"]
# Import names that are part of the API of another distribution, which pins them.
PART_OF = {"pydantic_core": "pydantic", "referencing": "jsonschema", "markupsafe": "jinja2"}


@pytest.mark.contract("R1", "R2")
def test_versions_and_tiers_follow_the_rules_and_the_changelog_has_each_version():
    assert list(metadata_problems(ROOT)) == []
    assert [name for name, package in PACKAGES.items() if not notes(ROOT, package)] == []


@pytest.mark.contract("R2")
def test_the_manual_and_each_readme_give_the_tier():
    manual = (ROOT / "docs" / "install.md").read_text()
    rows = re.findall(r"^\| `(runweave[\w-]*)` \| (\w+) \|", manual, re.M)
    assert dict(rows) == {name: package.tier for name, package in PACKAGES.items()}
    for package in PACKAGES.values():
        assert f"{package.tier} tier" in (package.folder / "README.md").read_text(), package.name


@pytest.mark.contract("R8")
def test_dependencies_come_from_one_index_under_allowed_licences():
    assert [*source_problems(ROOT), *licence_problems(ROOT)] == []


def test_each_package_carries_the_licences():
    for package in PACKAGES.values():
        for name in "LICENSE-MIT", "LICENSE-APACHE":
            assert (package.folder / name).read_bytes() == (ROOT / name).read_bytes()


def test_the_bundle_holds_all_that_the_packages_hold():
    bundle, every = Package.read(ROOT), PACKAGES.values()
    needed = {str(need) for each in every for need in each.requirements if not is_ours(need.name)}
    assert set(map(str, bundle.dependencies)) == needed
    assert bundle.entry_points == {k: v for each in every for k, v in each.entry_points.items()}
    assert pyproject(ROOT)["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"] == [
        f"packages/{each.folder.name}/src/runweave" for each in every
    ]


def test_the_facade_has_an_extra_for_each_package_and_each_of_their_extras():
    others = [each for each in PACKAGES.values() if each is not FACADE]
    stable = {each.name for each in others if each.tier == "stable"}
    assert {need.name for need in FACADE.dependencies} == stable
    offered = {(need.name, *need.extras): name for name, e in FACADE.extras.items() for need in e}
    for each in others:
        if each.name not in stable:
            assert offered[each.name,] == each.folder.name.removeprefix("store-")
        assert each.extras.keys() <= FACADE.extras.keys()
    everything = {extra for need in FACADE.extras["all"] for extra in need.extras}
    assert everything == FACADE.extras.keys() - {"all"}


def test_every_extra_that_a_message_or_page_names_exists():
    files = [*ROOT.glob("packages/*/src/**/*.py"), *ROOT.glob("packages/*/README.md")]
    files += [*ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py"), ROOT / "README.md"]
    for file in files:
        for name, extras in re.findall(r"\b(runweave[a-z-]*)\[([a-z,-]+)\]", file.read_text()):
            assert set(extras.split(",")) <= PACKAGES[name].extras.keys(), file


def imports(package):
    for file in package.folder.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


@pytest.mark.slow
@pytest.mark.contract("R5")
def test_each_package_declares_just_what_it_imports():
    owners = packages_distributions() | {name: [owner] for name, owner in PART_OF.items()}
    owners |= {each.module: [each.name] for each in PACKAGES.values()}
    faults = set()
    for package in PACKAGES.values():
        declared = {package.name, *(canonicalize_name(n.name) for n in package.requirements)}
        used = set()
        for module in imports(package):
            parts = module.split(".")
            name = ".".join(parts[:2]) if parts[0] == "runweave" else parts[0]
            if name in sys.stdlib_module_names or name == "runweave":
                continue
            sources = set(map(canonicalize_name, owners.get(name, [])))
            used |= sources
            if declared.isdisjoint(sources):
                faults.add(f"{package.name} imports {name}, but does not declare it")
        if package is not FACADE:  # it installs the whole stable tier
            unused = {canonicalize_name(need.name) for need in package.dependencies} - used
            unused.discard("tzdata")  # zoneinfo reads it where the system has no time zones
            faults |= {f"{package.name} requires {name}, but never imports it" for name in unused}
    assert faults == set()
