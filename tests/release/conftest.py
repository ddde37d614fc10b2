import shutil
import sys
import threading

import pytest

from scripts.release._artifacts import build
from scripts.release._workspace import packages, pyproject
from tests.release.support import ROOT, Index, Repository, call, small_workspace


@pytest.fixture
def repository(tmp_path):
    return small_workspace(tmp_path / "repository")


@pytest.fixture
def index():
    with Index() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def snapshot(tmp_path_factory):
    """The checkout as it stands, committed or not, as a repository of its own."""
    copy = Repository(tmp_path_factory.mktemp("snapshot"))
    listing = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy.root / name)
    copy.commit()
    return copy


@pytest.fixture(scope="session")
def dist(snapshot, tmp_path_factory):
    """Every package's release files, built once."""
    folder = tmp_path_factory.mktemp("dist")
    build(snapshot.root, folder)
    return folder


class Environment:
    """A virtual environment and a folder to work in, both empty and outside the checkout."""

    def __init__(self, folder):
        self.folder, self.bin = folder / "work", folder / "venv" / "bin"
        self.folder.mkdir()
        call("uv", "venv", "--python", sys.executable, self.bin.parent, cwd=folder)

    def pip(self, action, *arguments, code=0):
        python = f"--python={self.bin / 'python'}"
        fixed = {"UV_EXCLUDE_NEWER": pyproject(ROOT)["tool"]["uv"]["exclude-newer"]}
        return call("uv", "pip", action, python, *arguments, cwd=self.folder, code=code, **fixed)

    def versions(self):
        return dict(line.split("==") for line in self.pip("list", "--format=freeze").split())

    def run(self, program, *arguments, code=0):
        return call(self.bin / program, *arguments, cwd=self.folder, code=code)


@pytest.fixture(scope="session")
def empty(tmp_path_factory):
    return lambda: Environment(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="session")
def install(empty, snapshot, dist, tmp_path_factory):
    """Make an environment with these requirements. Ours come from `dist`, never from an index."""
    ours = tmp_path_factory.mktemp("constraints") / "ours.txt"
    ours.write_text(
        "\n".join(
            f"{name} @ {(dist / f'{package.stem}-py3-none-any.whl').as_uri()}"
            for name, package in packages(snapshot.root).items()
        )
    )

    def make(*requirements):
        environment = empty()
        environment.pip("install", "--constraints", ours, *requirements)
        return environment

    return make


@pytest.fixture(scope="session")
def everything(install):
    return install("runweave[all]")
