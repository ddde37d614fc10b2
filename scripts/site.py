"""Builds the manual, the contracts and the API reference into `site/`, failing on any warning.

The pages link to one another as they lie in the repository, so they are staged in that shape.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parent.parent
_PAGES = ("*.md", "LICENSE-*", "docs/**/*", "rfcs/*", "examples/**/*", "packages/*/src/**/*.md")


def public_modules(source: Path) -> list[str]:
    """Name the modules that the reference covers: each package, and its public submodules."""
    files = [*source.glob("runweave/*/__init__.py"), *source.glob("runweave/*/[a-z]*.py")]
    files += source.glob("runweave/recipes/[a-z]*/__init__.py")
    parts = (file.relative_to(source).with_suffix("").parts for file in files)
    return sorted(".".join(part).removesuffix(".__init__") for part in parts)


def stage(folder: Path) -> None:
    pages, source = folder / "pages", folder / "source"
    for file in (file for pattern in _PAGES for file in ROOT.glob(pattern)):
        if file.is_file() and "__pycache__" not in file.parts:
            (copy := pages / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    for package in ROOT.glob("packages/*/src"):  # merged, as when installed
        shutil.copytree(package, source, dirs_exist_ok=True)
    (pages / "reference").mkdir()
    with (pages / "docs/reference.md").open("a") as index:
        index.write("\n## Modules\n\n")
        for module in public_modules(source):
            (pages / f"reference/{module}.md").write_text(f"# {module}\n\n::: {module}\n")
            index.write(f"- [`{module}`](../reference/{module}.md)\n")
    shutil.copy(ROOT / "mkdocs.yml", folder)


def build(site: Path) -> int:
    with TemporaryDirectory() as folder:
        stage(Path(folder))
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        if (status := subprocess.run(command, cwd=folder).returncode) == 0:
            shutil.copytree(Path(folder, "site"), site, dirs_exist_ok=True)
    return status


if __name__ == "__main__":
    sys.exit(build(Path(sys.argv[1]).resolve() if sys.argv[1:] else ROOT / "site"))
