"""The hooks through which `runweave.effect` follows an execution's runs."""

from collections.abc import Sequence
from typing import Protocol

from .._values.inbox import InboxItem, Waiting


class Watcher(Protocol):
    """Follows one invocation of an execution. Runs are named by `Run.path` and `Run.scope`."""

    def entered(self, path: str, scope: str) -> None:
        """Called when a run below the root begins."""

    def completing(self, path: str) -> None:
        """Called when a run's block ends with no error. It may raise `Waiting`."""

    def escaping(self, path: str, error: BaseException) -> BaseException:
        """Called when an error leaves a run. Give the error to raise in its place."""

    def ending(self, error: BaseException | None) -> None:
        """Called before the root's last commit, to add records to it."""

    def unfinished(self) -> Waiting:
        """Give the waits that this invocation came to and that are not over, and open questions."""

    def was_signalled(self, since: int) -> bool:
        """Say whether a signal from that offset of the control stream on ends one of its waits."""

    async def lease_lost(self) -> None:
        """Called after the execution closes, if another owner had taken it over."""

    async def inbox(self) -> Sequence[InboxItem]:
        """Give the open questions, approvals and doubts about writes."""
