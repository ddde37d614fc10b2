"""Policies that shorten what is sent. The transcript itself stays whole.

Each keeps the instructions and cuts only before a response or an input, so that no call loses its
result. The input that the kept turns answer is kept too, since some vendors want a user first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import islice, takewhile

from runweave.core.extend import dump_json
from runweave.model import Message, Model, Request, ToolResult, estimate_tokens

from .policy import Policy, Turn, require_count

_NOTE = "runweave.summary"
_SUMMARISE = (
    "Summarise this conversation for the assistant who must continue it. Keep facts, decisions, "
    "identifiers, actions already taken and what remains to do."
)


@dataclass(frozen=True)
class LastTurns(Policy):
    """Sends only the last `turns` responses, with their results."""

    turns: int

    def __post_init__(self) -> None:
        require_count("LastTurns", self.turns)

    async def before_turn(self, turn: Turn) -> None:
        _shorten(turn, _start_of_last(turn.messages, self.turns))


@dataclass(frozen=True)
class TokenWindow(Policy):
    """Sends the latest turns that fit in an estimated `tokens`, and always the last."""

    tokens: int

    def __post_init__(self) -> None:
        require_count("TokenWindow", self.tokens)

    async def before_turn(self, turn: Turn) -> None:
        messages = turn.messages
        head, end, start = _instructions(messages), len(messages), 0
        room = self.tokens - estimate_tokens(*head)
        question, at = 0, end
        for cut in _cuts(messages):
            if cut < at:
                at = _question(messages, cut)
                question = estimate_tokens(messages[at])
            room -= estimate_tokens(*messages[cut:end])
            if start and room < (0 if at == cut else question):
                break
            start = end = cut
        _shorten(turn, start)


@dataclass(frozen=True)
class Summary(Policy):
    """Once the conversation passes `tokens`, sends a summary in place of all but `keep` turns.

    Each summary is a stored and charged call to `model`, by default the agent's.
    """

    tokens: int
    _: KW_ONLY
    keep: int = 2
    model: Model | None = None
    prompt: str = _SUMMARISE

    def __post_init__(self) -> None:
        require_count("Summary's tokens", self.tokens)
        require_count("Summary's keep", self.keep)

    async def before_turn(self, turn: Turn) -> None:
        messages, head = turn.messages, len(_instructions(turn.messages))
        covered, text = turn.notes.get(_NOTE, (0, ""))  # counted from the end of the instructions
        start, cut = head + covered, _start_of_last(messages, self.keep)
        if cut > start + 1 and estimate_tokens(*messages[start:]) + len(text) // 4 > self.tokens:
            story = "\n".join([text, *map(_plain, messages[start:cut])])
            request = Request([Message.system(self.prompt), Message.user(story)])
            text = (await turn.complete(f"summary-{cut - head}", request, self.model)).text
            turn.note(_NOTE, [(start := cut) - head, text])
        if start > head:
            _shorten(turn, start, Message.user(f"Summary of the conversation so far:\n{text}"))


def _instructions(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.role == "system", messages))


def _cuts(messages: Sequence[Message]) -> Iterator[int]:
    """Return the indexes at which it is safe to cut, last first."""
    places = range(len(messages) - 1, -1, -1)
    return (at for at in places if messages[at].role in ("assistant", "user"))


def _start_of_last(messages: Sequence[Message], turns: int) -> int:
    responses = (at for at in _cuts(messages) if messages[at].role == "assistant")
    return next(islice(responses, turns - 1, None), 0)


def _question(messages: Sequence[Message], start: int) -> int:
    return next((at for at in range(start, -1, -1) if messages[at].role == "user"), start)


def _shorten(turn: Turn, start: int, *summary: Message) -> None:
    messages, head = turn.messages, _instructions(turn.messages)
    if start > len(head):
        at = _question(messages, start)
        kept = [*head, *summary, *([messages[at]] if at < start else []), *messages[start:]]
        if dropped := len(messages) - len(kept) + len(summary):
            turn.messages = kept
            data = {"turn": turn.number, "dropped": dropped, "summarised": bool(summary)}
            turn.run.recorder.record("runweave.agent/history.shortened", data)


def _plain(message: Message) -> str:
    """Write a message as text, which needs no tools and no signatures to be sent."""
    calls = [f"calls {call.name} {call.raw_arguments}" for call in message.tool_calls]
    results = [dump_json(part.text) for part in message.content if type(part) is ToolResult]
    return f"{message.role}: {' '.join([message.text, *calls, *results]).strip()}"
