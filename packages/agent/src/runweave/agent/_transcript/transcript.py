"""The transcript, rebuilt from an agent's effect records and a checkpoint that holds the rest.

Responses are the outputs of the effects `turn-N`, and results those of `turn-N/call-M`. A turn is
closed once the next has begun or the checkpoint says what followed it, so an ordinary turn adds
nothing to the checkpoint. Its entries, by `t`:

    start         agent, model, instructions, history, input; a later one overrides its fields
    result        turn, call, kind, and an error or output that has no effect record
    waited        turn, call: it has been in the inbox, so its tool must still exist
    edited        turn, call, edit: the arguments that a person changed as they approved it
    delegated     name: a child run that has been charged to the budget
    feedback      turn, text: what the model was told in place of accepting its answer
    rejected      turn, text: its answer was unusable, and a rerun asked again; with no text for the
                  model, the answer is left out of the messages
    interrupted   turn, text: what arrived of a response that never ended
    completed     turn: its answer was accepted
    input         turn, messages: the conversation goes on after that turn
    note          key, value: stored by a policy
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from runweave.core import JsonObject, NotFound, Store
from runweave.core.extend import Checkpoint, parsing, segment
from runweave.effect import EffectRecord, list_effects
from runweave.model import Message, Response, ToolCall, ToolResult
from runweave.tool import ToolOutput

from .._events import CallKind
from .results import as_message, failure, is_blank, result_of, with_edit

KIND, VERSION = "runweave.agent", 1
UNFINISHED = "The call was interrupted before it had a result, and may or may not have happened."

Find = Callable[[str], Awaitable[EffectRecord | None]]


class Transcript:
    """One agent's conversation. `messages` holds its closed turns, and `response` an open one."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.messages: list[Message] = []
        self.turn = 0
        """The number of closed turns."""
        self.input_turn = 0
        """The number of closed turns when the last input came."""
        self.response: Response | None = None
        self.results: dict[int, tuple[ToolResult, CallKind]] = {}
        """The results so far of the open turn, by the call's number."""
        self.last: Response | None = None
        self.counts = {"tool": 0, "delegation": 0}
        self.request_hash = ""
        self.hashed = 0
        """How many of `messages` the last model call sent, and so `request_hash` covers."""
        self.completed = False
        self.start: JsonObject = {}
        self.notes: JsonObject = {}
        self._checkpoint = checkpoint
        self._entries: dict[tuple[Any, ...], JsonObject] = {}
        self._after: dict[int, list[JsonObject]] = {}
        self._prefix_length = 0
        self._last_turn_start = 0
        self._rejected = 0

    @property
    def turns_used(self) -> int:
        """The closed turns that count towards the limit: since the input, and not rejected."""
        return self.turn - self.input_turn - self._rejected

    @property
    def input(self) -> list[JsonObject]:
        """The last input, as stored."""
        later = [e for e in self._after.get(self.input_turn, ()) if e["t"] == "input"]
        return list(later[-1]["messages"] if later else self.start["input"])

    def write(self, entry: JsonObject) -> None:
        """Store an entry. One that follows the closed turns takes effect at once."""
        if self._entries.get(_key(entry)) != entry:
            self._checkpoint.append(entry)
            self._index(entry)
            self._apply(entry)

    def has(self, t: str, **place: Any) -> bool:
        return _key({"t": t, **place}) in self._entries

    def _index(self, entry: JsonObject) -> None:
        match entry["t"]:
            case "start":
                self.start |= entry
            case "note":
                self.notes[entry["key"]] = entry["value"]
            case "feedback" | "rejected" | "input" | "completed":
                self._after.setdefault(entry["turn"], []).append(entry)
                if entry["t"] == "input":
                    self._entries.pop(_key({"t": "interrupted", "turn": entry["turn"] + 1}), None)
            case "result" | "waited" | "edited" | "delegated" | "interrupted":
                self._entries[_key(entry)] = entry
            case _:
                raise ValueError("unknown entry")

    def _apply(self, entry: JsonObject) -> None:
        match entry["t"]:
            case "feedback":
                self.messages.append(Message.user(entry["text"]))
            case "rejected":
                self._rejected += 1
                if entry["text"] is None:
                    del self.messages[self._last_turn_start :]
                else:
                    self.messages.append(Message.user(entry["text"]))
            case "completed":
                self.completed = True
            case "input":
                self.messages += map(Message.from_json, [*entry["cut"], *entry["messages"]])
                self.completed, self.input_turn, self.last = False, self.turn, None
                self._rejected = 0
                self.counts = {"tool": 0, "delegation": 0}

    async def load(self, find: Find) -> None:
        """Rebuild from the store. The last turn stays open unless something followed it."""
        with parsing(f"The agent's record at {self._checkpoint.id!r}"):
            for entry in self._checkpoint.payloads:
                self._index(entry)
            self.begin()
            record = await find("turn-1")
            while True:
                for entry in self._after.get(self.turn, ()):
                    self._apply(entry)
                if self.completed or record is None or record.state != "completed":
                    return
                self.response, self.request_hash = Response.from_json(record.output), record.input
                self.hashed = len(self.messages)
                for number, call in enumerate(self.response.tool_calls, 1):
                    self._restore(number, call, await find(f"turn-{self.turn + 1}/call-{number}"))
                record = await find(f"turn-{self.turn + 2}")
                if record is None and self.turn + 1 not in self._after:
                    return
                self.close()

    def begin(self) -> None:
        """Set the messages before the first turn from `start`: instructions, history and input."""
        said = map(Message.from_json, [*self.start["history"], *self.start["input"]])
        prefix = [*map(Message.system, self.start["instructions"]), *said]
        self.messages[: self._prefix_length] = prefix
        self._prefix_length = len(prefix)

    def _restore(self, number: int, call: ToolCall, record: EffectRecord | None) -> None:
        if record is not None and record.state in ("completed", "failed"):
            kind: CallKind = "delegation" if record.kind == "agent" else "tool"
            error, output = (record.error or {}).get("message"), record.output
        elif entry := self._entries.get(("result", self.turn + 1, number, None)):
            kind, error, output = entry["kind"], entry.get("error"), entry.get("output")
        else:
            return
        if error is not None:
            self.set_result(number, failure(call, error), kind)
        else:
            self.set_result(number, result_of(call, ToolOutput.from_json(output)), kind)

    def set_result(self, number: int, result: ToolResult, kind: CallKind) -> None:
        """Give a call of the open turn its result, which tells the model of any edit."""
        entry = self._entries.get(("edited", self.turn + 1, number, None))
        self.results[number] = with_edit(result, entry["edit"]) if entry else result, kind

    def close(self) -> None:
        """Move the open turn into `messages`."""
        self._last_turn_start = len(self.messages)
        self.messages += self._open_turn()
        for _, kind in self.results.values():
            self.counts[kind] += 1
        self.last, self.response, self.results = self.response, None, {}
        self.turn += 1

    def add_input(self, input: list[JsonObject]) -> None:
        """Abandon any unfinished turn, and add a new input."""
        if self.response is not None:
            self.close()
        cut = [message.to_json() for message in self._open_turn()]
        self.write({"t": "input", "turn": self.turn, "cut": cut, "messages": input})

    def snapshot(self) -> tuple[Message, ...]:
        """Return every message, with a result for each call so that any provider accepts them."""
        return (*self.messages, *self._open_turn())

    def count(self, kind: CallKind) -> int:
        return self.counts[kind] + sum(found == kind for _, found in self.results.values())

    def _open_turn(self) -> Sequence[Message]:
        if (response := self.response) is None:
            cut = self._entries.get(("interrupted", self.turn + 1, None, None))
            return [Message.assistant(f"{cut['text']}\n[interrupted]")] if cut else []
        if is_blank(response):
            return []
        results = [
            self.results[number][0] if number in self.results else failure(call, UNFINISHED)
            for number, call in enumerate(response.tool_calls, 1)
        ]
        return [as_message(response, results), *[Message("tool", (result,)) for result in results]]


def _key(entry: JsonObject) -> tuple[Any, ...]:
    return entry["t"], entry.get("turn"), entry.get("call"), entry.get("name")


async def read_transcript(store: Store, id: str, path: str = "") -> tuple[Message, ...]:
    """Read an agent's transcript from a store, without running the program or taking its lease.

    `id` is the execution, and `path` the agent's address below it, as in `turn-3/call-1`. Every
    call in the transcript has a result. Raises `NotFound` if no agent has run there.
    """
    prefix = f"{path}/" if path else ""
    address = f"{segment(id)}/{path}" if path else segment(id)
    checkpoint = await Checkpoint.load(store, address, kind=KIND, version=VERSION)
    if not checkpoint.revision:
        raise NotFound(f"No agent has run at {address!r}. Check the id and the path.")
    records = {record.path: record for record in await list_effects(store, id) if record.named}

    async def find(name: str) -> EffectRecord | None:
        return records.get(prefix + name)

    transcript = Transcript(checkpoint)
    await transcript.load(find)
    return transcript.snapshot()
