"""What the loop sends. Each turn adds to it, so nothing is worked out twice."""

from hashlib import blake2b
from operator import is_
from typing import Any

from runweave.core.extend import dump_json
from runweave.model import Message, OutputType, Request, estimate_tokens

from .._policies.policy import Settings, Turn, replace_lifted_choice
from .._transcript.results import excerpt
from .._transcript.transcript import Transcript
from .calls import Toolbox


class Prompt:
    """The request of each turn of one invocation, with its estimated size and its hash."""

    __slots__ = (
        "_counted",
        "_request",
        "_settings",
        "_tokens",
        "_toolbox",
        "_transcript",
        "_typed",
        "messages",
    )

    _request: Request
    _settings: Settings
    _typed: OutputType[Any] | None

    def __init__(self, transcript: Transcript) -> None:
        self.messages: list[Message] = []
        """The messages of finished turns as they are sent, with long results shortened."""
        self._transcript = transcript
        self._toolbox: Toolbox | None = None
        self._tokens = self._counted = 0  # the estimate for the first `_counted` of `messages`

    def catch_up(self, limit: int) -> list[Message]:
        """Add the transcript's new messages, with `limit` characters of each result."""
        sent = self.messages
        for message in self._transcript.messages[len(sent) :]:
            sent.append(excerpt(message, limit) if message.role == "tool" else message)
        return sent

    def request(self, turn: Turn, toolbox: Toolbox, typed: OutputType[Any] | None) -> Request:
        """Return a turn's request. The last one serves again if its list of messages only grew."""
        settings = turn.settings
        if not (
            toolbox is self._toolbox
            and typed is self._typed
            and turn.messages is self._request.messages is self.messages
            and settings == self._settings
            and (not settings or all(map(is_, settings.values(), self._settings.values())))
        ):  # the values are compared by identity too, as 1 == True
            output: Any = typed.schema if typed else "text"
            sent = replace_lifted_choice(settings, "auto")
            self._request = Request(turn.messages, tools=toolbox.specs, output=output, **sent)
            self._toolbox, self._typed, self._settings = toolbox, typed, {**settings}
        return self._request

    def estimate(self) -> int:
        """Guess the input tokens of the last request."""
        assert self._toolbox is not None
        fixed = self._toolbox.tokens + (estimate_tokens(self._typed.schema) if self._typed else 0)
        if self._request.messages is not self.messages:
            return fixed + estimate_tokens(*self._request.messages)
        self._tokens += estimate_tokens(*self.messages[self._counted :])
        self._counted = len(self.messages)
        return fixed + self._tokens

    def hash(
        self, turn: Turn, toolbox: Toolbox, typed: OutputType[Any] | None, written: Settings
    ) -> str:
        """Extend the running hash of what is sent, so that a replay can detect changed code.

        `written` are the agent's own settings.
        """
        transcript, sent = self._transcript, self.messages
        news = [m.to_json() for m in sent[transcript.hashed :] if m.role != "assistant"]
        parts = [transcript.request_hash, toolbox.schema_hash, len(turn.messages), news]
        if not transcript.hashed and typed is not None:
            parts.append(typed.fingerprint)
        settings = replace_lifted_choice(turn.settings, written.get("tool_choice"))
        text = dump_json(parts) + repr(sorted(settings.items()))
        transcript.hashed = len(sent)
        transcript.request_hash = blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()
        return transcript.request_hash
