"""Progress events that producers send to listeners. They are never stored."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True, slots=True)
class ProgressEvent:
    """Something that a producer or the runtime announced."""

    kind: str
    message: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    missed: int = 0
    """How many events just before this one were dropped because the listener was slow."""


class Subscription(asyncio.Queue[ProgressEvent]):
    """A bounded queue that drops its oldest event when full, and counts the drops."""

    _missed = 0

    def offer(self, event: ProgressEvent) -> None:
        if self.full():
            super().get_nowait()
            self.task_done()
            self._missed += 1
        self.put_nowait(event)

    def get_nowait(self) -> ProgressEvent:
        event = super().get_nowait()
        missed, self._missed = self._missed, 0
        return replace(event, missed=missed) if missed else event
