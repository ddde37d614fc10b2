"""Lists the files below a folder, without leaving it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    """The path below the folder, with `/`."""
    path: Path
    problem: str = ""


def is_hidden(name: str) -> bool:
    """Say whether a name is of a hidden file or folder, or of an Office lock file."""
    return name.startswith((".", "~$"))


def walk(root: Path) -> Iterator[Entry]:
    """Give each visible file in order. What cannot be read, a folder too, comes with a problem."""
    root, closed = root.resolve(), list[OSError]()
    for parent, folders, names in os.walk(root, onerror=closed.append):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        for name in sorted(names + links):
            if not is_hidden(name):
                path = Path(parent, name)
                yield Entry(_name(path, root), path, _problem(path, root))
    for error in closed:
        path = Path(error.filename)
        yield Entry(_name(path, root), path, f"{error.strerror}. Check the folder.")


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()


def _problem(path: Path, root: Path) -> str:
    if os.path.islink(path):
        if not Path(os.path.realpath(path)).is_relative_to(root):
            return "it is a link out of the folder. Copy it in."
        if not os.path.exists(path):
            return "it is a link to a file that is gone. Remove the link."
    return "" if os.path.isfile(path) else "it is not a regular file, and is not followed."
