"""What a transcript shows for a call that has no result yet.

An agent's own transcript has a stand-in there, written for a model that must go on without it.
"""

from collections.abc import Sequence
from dataclasses import replace

from runweave.core import InboxItem, StoredExecution
from runweave.core.extend import segment
from runweave.effect import Decision
from runweave.model import Message, Text, ToolResult

from ._spans import Span

_WAITS_FOR = {
    "in_doubt": "In doubt: it started but recorded no result. A person has to settle it.",
    "approval": "Waiting for approval.",
    "question": "Waiting for an answer.",
}


class Pending(Message):
    """Stands in a transcript for the result of a call that has none yet, and says why."""

    __slots__ = ()

    @classmethod
    def of(cls, stand_in: Message, words: str) -> "Pending":
        """Give the stand-in with other words, and as no error."""
        (result,) = stand_in.content
        assert isinstance(result, ToolResult)
        return cls("tool", (replace(result, content=(Text(words),), is_error=False),))


def state_of_call(
    run: StoredExecution,
    path: str,
    span: Span | None,
    inbox: Sequence[InboxItem],
    decisions: Sequence[Decision],
) -> str | None:
    """Say how the call at a path stands, or give None if it really was cut off."""
    address = f"{segment(run.id)}/{path}/"
    kinds = {item.kind for item in inbox if f"{item.address}/".startswith(address)}
    for kind, words in _WAITS_FOR.items():
        if kind in kinds:
            return words
    if run.status == "running":
        is_running = span is not None and span.status == "running"
        return "Running." if is_running else "Waiting to go on."
    if run.is_cancelling or run.status == "cancelled":
        return "Cancelled before it had a result."
    if run.status != "waiting":
        return None
    for wait in run.waits:
        if f"{wait.address}/".startswith(address):
            return f"Waiting for {wait}."
    for decision in reversed(decisions):
        if f"{decision.item.address}/".startswith(address):
            return f"{decision.outcome.capitalize()}, by {decision.by}. The run has yet to go on."
    return "Waiting for the run to go on."
