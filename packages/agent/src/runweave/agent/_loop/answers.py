"""Reads a response that has no calls as the agent's answer, or says why it is none."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from runweave.core import InvalidInput, Run
from runweave.model import OutputError, OutputType, Response, Text
from runweave.model.extend import answer_text
from runweave.tool import ToolError
from runweave.tool.extend import HostFunction

from .._events import AgentEvent, ModelStreamed, TurnStarted
from .._transcript.transcript import Transcript

T = TypeVar("T")


class Answers(Generic[T]):
    """An agent's rules for its answer: the type, if it is not text, and the author's check."""

    def __init__(self, kind: OutputType[T] | None, check: Callable[..., Any] | None) -> None:
        self.kind = kind
        self.check = None if check is None else HostFunction(check, "The check", 1)

    def read(self, transcript: Transcript, response: Response) -> T:
        """Return the answer in the open turn's response, or raise `OutputError`."""
        if self.kind is not None:
            return self.kind.decode(response)
        if _is_silence(response) and (said := _said_with_calls(transcript)) is not None:
            return cast(T, said)
        return cast(T, answer_text(response))

    def read_accepted(self, transcript: Transcript, response: Response) -> T:
        """Return an answer that was accepted before a restart, whatever the rules are now."""
        if self.kind is not None:
            return self.kind.decode(response, accepted=True)
        said = _said_with_calls(transcript) if _is_silence(response) else None
        return cast(T, said or response.text or response.refusal or "")

    async def objection(self, run: Run, answer: T) -> str | None:
        """Return the check's reason to send the model back, if it has one."""
        try:
            if self.check is None or (reason := await self.check.call(run, answer)) is None:
                return None
        except ToolError as error:  # whose text is for the model, as in a tool
            return error.message
        if not isinstance(reason, str) or not reason.strip() or reason == answer:
            raise InvalidInput(
                f"{self.check.name} must return None to accept an answer, or a reason to send "
                "the model back. It returned neither."
            )
        return reason


class GrowingAnswer(Generic[T]):
    """Follows a stream's text, and gives the answer so far whenever that has changed.

    `parse` reads the text so far, unless the answer is that text.
    """

    def __init__(self, parse: Callable[[str], T | None] | None) -> None:
        self._parse = parse
        self._text, self._read = "", 0
        self._last: list[T] = []

    def take(self, event: AgentEvent[T]) -> T | None:
        if isinstance(event, TurnStarted):
            self._text, self._read = "", 0
        if not isinstance(event, ModelStreamed) or not event.text:
            return None
        self._text += event.text
        if self._parse is None:
            value: T | None = cast(T, self._text)
        elif len(self._text) >= self._read + self._read // 100:  # so that the cost stays linear
            value, self._read = self._parse(self._text), len(self._text)
        else:
            return None
        return value if value is not None and self.is_new(value) else None

    def is_new(self, value: T) -> bool:
        last, self._last = self._last, [value]
        return last != self._last


def retry_text(error: OutputError) -> str | None:
    """Return what to tell the model on a rerun, or None to ask as if it had not replied."""
    return error.feedback if error.reason == "invalid" and not error.truncated else None


def _is_silence(response: Response) -> bool:
    for part in response.content:
        if type(part) is not Text or part.text:
            return False
    return response.finish_reason == "stop"


def _said_with_calls(transcript: Transcript) -> str | None:
    """Return the text beside the last calls, or None unless their results end the transcript."""
    for count, message in enumerate(reversed(transcript.messages)):
        if message.role != "tool":
            return (message.text if message.text.strip() else "") if count else None
    return None
