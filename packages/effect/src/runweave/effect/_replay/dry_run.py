"""The policy of a resume that goes only as far as the run has been."""

from typing import NoReturn

from runweave.core import Run, Wait, Waiting


class DryRun:
    """Has every call that has no result wait, and every open question and wait stay open."""

    def __init__(self) -> None:
        self.reached: set[str] = set()
        """The paths at which it stopped, or would have."""
        self.new_call: str | None = None
        """The name of the first call that has no record."""

    def stop(self, run: Run, path: str) -> NoReturn:
        self.reached.add(path)
        id = run.execution.id
        raise Waiting(waits=[Wait(f"{id}:{path}", "check", id, run.address, path)])
