"""Telling a dead owner of a lease from a live one.

A store that takes leases holds an exclusive lock on an empty file beside the database. The system
drops that lock when the process dies and at no other time, whatever becomes of its pid. Only a
file that is there and unlocked proves death: in every other case a lease lasts until it expires.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":

    def _lock(file: int, *, shared: bool) -> None:
        raise OSError("There are no file locks here.")

else:
    import fcntl

    def _lock(file: int, *, shared: bool) -> None:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


class Owners:
    """The lock files of one database, and this store's own among them."""

    def __init__(self, database: Path) -> None:
        self.me: str | None = None
        self._database = database
        self._prefix = f"{database}-owner-"
        self._file: int | None = None

    def join(self) -> None:
        """Make and lock this store's file, if that can be done."""
        me = os.urandom(8).hex()
        new = f"{self._prefix}{me}.new"  # until it is locked, it would pass for a dead owner's
        with suppress(OSError):
            mode = self._database.stat().st_mode & 0o666
            file = os.open(new, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
            try:
                _lock(file, shared=False)
                os.rename(new, self._prefix + me)
            except OSError:
                os.close(file)
                os.unlink(new)
            else:
                self.me, self._file = me, file

    def leave(self) -> None:
        """Unlock this store's file."""
        if self._file is not None:
            os.close(self._file)
        self.me = self._file = None

    def is_dead(self, owner: str | None) -> bool:
        if owner is None or owner == self.me:
            return False
        try:
            with open(self._prefix + owner, "rb", buffering=0) as file:
                _lock(file.fileno(), shared=True)  # shared, so that two who ask do not collide
        except OSError:
            return False
        return True

    def dead(self) -> list[str]:
        """List the owners who died and left their files."""
        pattern = re.compile(re.escape(os.path.basename(self._prefix)) + "([0-9a-f]{16})")
        try:
            found = map(pattern.fullmatch, os.listdir(self._database.parent))
        except OSError:
            return []
        return [match[1] for match in found if match and self.is_dead(match[1])]

    def forget(self, owner: str) -> None:
        """Remove the file of an owner who has no live lease."""
        with suppress(OSError):
            os.unlink(self._prefix + owner)
