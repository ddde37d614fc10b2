"""What runweave itself tells a model: of its answers, and of its calls that have no result."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from runweave.core import JsonObject
from runweave.model import Message, Text, ToolCall, ToolResult

UNFINISHED = "The call was interrupted before it had a result, and may or may not have happened."
NOT_STARTED = "The call was never started, so it did not run."
_LATER = " Do not make it again: you will be told when it ends."
_WAITING = {
    "asked": f"The call has not run yet. It is waiting for a person's approval.{_LATER}",
    "unstarted": f"The call has not run yet. It is waiting to start.{_LATER}",
    "begun": f"The call has begun, and is waiting to go on.{_LATER}",
    "in_doubt": f"{UNFINISHED} A person is finding out.{_LATER}",
}
_ENDED = (
    "[Automatic notice, not from the user] A call that was waiting has ended. It is shown again "
    "below with its result, and was not made a second time."
)


class Notice(Message):
    """A message in the user's role that the user did not write, such as a review's feedback."""

    __slots__ = ()


def stand_in(call: ToolCall, stage: str, *, waits: bool) -> ToolResult:
    """Give what the model is told in place of a result. `stage` is that of `Unfinished`."""
    given_up = NOT_STARTED if stage in ("unstarted", "asked") else UNFINISHED
    text = _WAITING[stage] if waits else given_up
    return ToolResult(call.id, (Text(text),), name=call.name, is_error=not waits)


def late_results(
    ended: Iterable[tuple[ToolCall, ToolResult]], mark: str, *, tell: bool
) -> list[Message]:
    """Give the messages that bring the results of calls that were left waiting.

    A result keeps the tool's role, so no user can imitate it and it gains no user's authority.
    Vendors want it right after its call, which is therefore repeated, unsigned and
    under an id with `mark`.
    With `tell`, the model is asked to pass them on.
    """
    calls, results = [], []
    for number, (call, result) in enumerate(ended, 1):
        calls.append(ToolCall(f"late_{mark}_{number}", call.name, call.raw_arguments))
        results.append(Message.tool(replace(result, call_id=calls[-1].id)))
    notice = Notice.user(f"{_ENDED} Tell the user how it ended." if tell else _ENDED)
    return [notice, Message.assistant(*calls), *results]


def are_late_results(input: Sequence[Message]) -> bool:
    return bool(input) and isinstance(input[0], Notice) and input[-1].role == "tool"


def dump_message(message: Message) -> JsonObject:
    return message.to_json() | ({"notice": True} if isinstance(message, Notice) else {})


def load_message(data: JsonObject) -> Message:
    return (Notice if data.get("notice") else Message).from_json(data)
