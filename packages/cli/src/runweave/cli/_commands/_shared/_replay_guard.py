"""Stops a replayed program's code outside tools from writing, connecting or starting processes.

It guards against accidents, and is no sandbox: what a C library does is not seen.
"""

import builtins
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from runweave.core.extend import ReadOnly

_REFUSED = "A replay may not "
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NETWORK_AND_PROCESS_EVENTS = {
    "socket.connect": "open a connection",
    "socket.sendto": "send a datagram",
    "socket.getaddrinfo": "look up a host",
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"), "start a process"
    ),
}
_FILE_CHANGE_EVENTS = {  # with the indexes of the arguments that are changed paths
    **dict.fromkeys(("os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (1, 0)),
    "os.symlink": (1,),
}


@dataclass
class ReplayGuard:
    skipped: dict[str, None] = field(default_factory=dict)
    """The files whose writes were thrown away."""
    refused: str | None = None
    """The first thing that could not be thrown away, and so raised `PermissionError`."""
    stores: ReadOnly = field(default_factory=lambda: ReadOnly(everywhere=True))
    """Refuses writes to stores, which the audit hook does not see."""
    _scratch: str = ""

    def _is_scratch(self, path: Any) -> bool:
        if isinstance(path, int):
            return True
        name = os.path.abspath(os.fsdecode(path))
        return name == os.devnull or name.startswith(self._scratch) or "__pycache__" in name

    def _is_scratch_folder(self, descriptor: int) -> bool:
        folders = (folder for folder, _, _ in os.walk(self._scratch)) if descriptor >= 0 else ()
        return any(os.path.samestat(os.fstat(descriptor), os.stat(each)) for each in folders)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._scratch or (event.startswith("socket.") and ReadOnly.is_reconnecting()):
            return
        if event in ("os.remove", "os.rmdir") and self._is_scratch_folder(arguments[1]):
            return  # `rmtree` names each file relative to its open folder
        places = (
            (0,)
            if event == "open" and arguments[2] & _WRITING
            else _FILE_CHANGE_EVENTS.get(event, ())
        )
        paths = [arguments[place] for place in places if not self._is_scratch(arguments[place])]
        if (
            what := f"change {os.fsdecode(paths[0])}"
            if paths
            else _NETWORK_AND_PROCESS_EVENTS.get(event)
        ):
            self.refused = self.refused or what
            raise PermissionError(f"{_REFUSED}{what}")


def refusal_in(error: BaseException | None) -> str | None:
    """Give what the guard refused, if that led to an error."""
    if error is None:
        return None
    if str(error).startswith(_REFUSED):
        return str(error).removeprefix(_REFUSED)
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
    return refusal_in(inner or error.__cause__ or error.__context__)


@contextmanager
def guarded() -> Iterator[ReplayGuard]:
    """Throw away writes to files; refuse connections, processes, changes to files or stores."""
    guard, real_open, real_mkdir = ReplayGuard(), builtins.open, os.mkdir

    def open(file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        if set(mode) & set("wax") and not guard._is_scratch(file):
            guard.skipped[os.fsdecode(file)] = None
            file, mode = os.devnull, mode.replace("x", "w")
        return real_open(file, mode, *more, **options)

    def mkdir(path: Any, *more: Any, **options: Any) -> None:
        if guard._is_scratch(path):
            real_mkdir(path, *more, **options)

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        replacements = {"builtins.open": open, "io.open": open, "os.mkdir": mkdir}
        for name, value in (replacements | {"tempfile.tempdir": scratch}).items():
            stack.enter_context(patch(name, value))
        stack.enter_context(guard.stores)
        sys.addaudithook(guard._audit)  # cannot be removed, so clearing `_scratch` disables it
        guard._scratch = str(Path(scratch).absolute())
        try:
            yield guard
        finally:
            guard._scratch = ""
