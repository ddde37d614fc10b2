"""How the package that keeps an execution's effects hears of its runs."""

from collections.abc import Sequence
from typing import Protocol

from .._values.inbox import InboxItem


class Watcher(Protocol):
    """Follows one invocation of an execution. Runs are named by `Run.path` and `Run.scope`."""

    def entered(self, path: str, scope: str) -> None:
        """Hear that a run below the root has begun."""

    def escaping(self, path: str, error: BaseException) -> BaseException:
        """Give the error that is to leave a run in place of `error`."""

    def ending(self, error: BaseException | None) -> None:
        """Gather what goes in the root's last commit."""

    async def lease_lost(self) -> None:
        """Hear that the execution has closed, and that another owner had taken it over."""

    async def inbox(self) -> Sequence[InboxItem]:
        """Give the open questions, approvals and doubts about writes."""
