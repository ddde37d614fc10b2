"""The transcript, rebuilt from an agent's effect records and a checkpoint that holds the rest.

Responses are the outputs of the effects `turn-N`, and results those of `turn-N/call-M`. A turn is
closed once the next has begun or the checkpoint says what followed it, so an ordinary turn adds
nothing to the checkpoint. Its entries, by `t`:

    start         agent, model, instructions, history, input, ids; a later one overrides its fields
    result        turn, call, kind, and an error or output that has no effect record
    waited        turn, call, cancels: it has been in the inbox, so its tool must still exist
    left          turn, call, stage, waits: its turn was closed before it had a result
    edited        turn, call, edit: the arguments that a person changed as they approved it
    delegated     name: a child run that has been charged to the budget
    feedback      turn, text: what the model was told in place of accepting its answer
    rejected      turn, text: its answer was unusable, and a rerun asked again; with no text for the
                  model, the answer is left out of the messages
    interrupted   turn, text: what arrived of a response that never ended
    completed     turn: its answer was accepted, or the text that a policy put in its place
    input         turn, messages, ids: the conversation goes on after that turn
    late          turn, messages, calls: it goes on with the results of calls that were left
    note          key, value: stored by a policy
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from runweave.core import JsonObject, NotFound, Store
from runweave.core.extend import Checkpoint, parsing, segment
from runweave.effect import EffectRecord, list_effects
from runweave.effect.extend import Unfinished
from runweave.model import Message, Part, Response, ToolCall, ToolResult
from runweave.model.extend import stored_content

from .._events import CallKind
from .notices import Notice, are_late_results, dump_message, late_results, load_message, stand_in
from .results import as_message, failure, is_blank, saying, stored_result, with_edit

KIND, VERSION = "runweave.agent", 1

Find = Callable[[str], EffectRecord | None]
Results = dict[int, tuple[ToolResult, CallKind]]


class Step:
    """One response, and the results that its calls have so far, by their numbers.

    The response may be given as it is stored. Few of a long run's are looked at again.
    """

    __slots__ = ("_response", "results")

    def __init__(self, response: Response | JsonObject, results: Results) -> None:
        self._response, self.results = response, results

    @property
    def response(self) -> Response:
        if not isinstance(self._response, Response):
            self._response = Response.from_json(self._response)
        return self._response

    @response.setter
    def response(self, response: Response) -> None:
        self._response = response

    def late_results(
        self, numbers: Iterable[int], mark: str, *, tell: bool = True
    ) -> list[Message]:
        """Give the messages that bring some of its results after the conversation has gone on."""
        results = [result for result, _ in self.results.values()]
        calls = as_message(self.response.content, results).tool_calls
        return late_results([(calls[n - 1], self.results[n][0]) for n in numbers], mark, tell=tell)


class Transcript:
    """One agent's conversation. `messages` holds its closed turns, and `response` an open one.

    `earlier` are messages from before its input that are stored elsewhere.
    """

    def __init__(
        self, checkpoint: Checkpoint, unfinished: Unfinished, earlier: Sequence[Message] = ()
    ) -> None:
        self.messages: list[Message] = []
        self.turn = 0
        """The number of closed turns."""
        self.input_turn = 0
        """The number of closed turns when the last input came."""
        self.response: Response | None = None
        self.results: Results = {}
        """The results so far of the open turn, by the call's number."""
        self.closed: dict[int, Step] = {}
        """By their numbers, the closed turns that left calls waiting, or with `keeps_steps` all."""
        self.keeps_steps = False
        self.waiting: dict[int, list[int]] = {}
        """By closed turn, the numbers of the calls that were left waiting and still are."""
        self.inputs: dict[str, list[JsonObject]] = {}
        """The inputs that came with an id."""
        self.tells_results = False
        """Whether the last input is no user's, but the results of calls that waited."""
        self.is_cut_short = False
        """Whether `load` stopped before a later input."""
        self.counts = {"tool": 0, "delegation": 0}
        self.request_hash = ""
        self.hashed = 0
        """How many of `messages` the last model call sent, and so `request_hash` covers."""
        self.completed = False
        self.start: JsonObject = {}
        self.notes: JsonObject = {}
        self._checkpoint, self._unfinished, self._earlier = checkpoint, unfinished, earlier
        self._input: list[JsonObject] | None = None
        self._entries: dict[tuple[Any, ...], JsonObject] = {}
        self._after: dict[int, list[JsonObject]] = {}
        self._last: Step | None = None
        self._prefix_length = 0
        self._last_turn_start = 0
        self._rejected = 0

    @property
    def turns_used(self) -> int:
        """The closed turns that count towards the limit: since the input, and not rejected."""
        return self.turn - self.input_turn - self._rejected

    @property
    def last(self) -> Response | None:
        """The response of the last closed turn, unless an input came after it."""
        return self._last.response if self._last else None

    @property
    def input(self) -> list[JsonObject]:
        """The last input, as stored."""
        return list(self.start["input"] if self._input is None else self._input)

    def write(self, entry: JsonObject) -> None:
        """Store an entry. One that follows the closed turns takes effect at once."""
        if self._entries.get(_key(entry)) != entry:
            self._checkpoint.append(entry)
            self._index(entry)
            self._apply(entry)

    def has(self, t: str, **place: Any) -> bool:
        return _key({"t": t, **place}) in self._entries

    def was_rejected(self, turn: int) -> bool:
        """Say whether a turn's response was an answer that was not accepted."""
        return any(entry["t"] in ("feedback", "rejected") for entry in self._after.get(turn, ()))

    def _index(self, entry: JsonObject) -> None:
        match entry["t"]:
            case "start":
                self.start |= entry
            case "note":
                self.notes[entry["key"]] = entry["value"]
            case "feedback" | "rejected" | "input" | "late" | "completed":
                self._after.setdefault(entry["turn"], []).append(entry)
                if entry["t"] in ("input", "late"):
                    self._entries.pop(_key({"t": "interrupted", "turn": entry["turn"] + 1}), None)
            case "result" | "waited" | "left" | "edited" | "delegated" | "interrupted":
                self._entries[_key(entry)] = entry
            case _:
                raise ValueError("unknown entry")

    def _apply(self, entry: JsonObject) -> None:
        match entry["t"]:
            case "feedback":
                self.messages.append(Notice.user(entry["text"]))
            case "rejected":
                self._rejected += 1
                if entry["text"] is None:
                    del self.messages[self._last_turn_start :]
                else:
                    self.messages.append(Notice.user(entry["text"]))
            case "completed":
                self.completed = True
                if "text" in entry:
                    if (step := self._last) is None:
                        raise ValueError("no answer")
                    step.response = saying(entry["text"], step.response)
                    self.messages[self._last_turn_start :] = [step.response.message]
            case "input" | "late":
                self.messages += map(load_message, [*entry["cut"], *entry["messages"]])
                self.tells_results = entry["t"] == "late"
                if entry["t"] == "input":
                    self._input = entry["messages"]
                    self.inputs |= dict.fromkeys(entry.get("ids", ()), entry["messages"])
                for turn, number in entry.get("calls", ()):
                    self.waiting[turn].remove(number)
                    if not self.waiting[turn]:
                        del self.waiting[turn]
                self.completed, self.input_turn, self._last = False, self.turn, None
                self._rejected = 0
                self.counts = {"tool": 0, "delegation": 0}

    def load(self, find: Find, until: str | None = None) -> None:
        """Rebuild from the store. The last turn stays open unless something followed it.

        With `until`, it stops once the input with that id has its answer.
        """
        with parsing(f"The agent's record at {self._checkpoint.id!r}"):
            for entry in self._checkpoint.payloads:
                self._index(entry)
            self.begin()
            record = find("turn-1")
            while True:
                for entry in self._after.get(self.turn, ()):
                    if entry["t"] == "input" and self.completed and until in self.inputs:
                        self.is_cut_short = True
                        return
                    self._apply(entry)
                if self.completed or record is None or record.state != "completed":
                    return
                turn, stored, content = self.turn + 1, record.output, stored_content(record.output)
                self.request_hash, self.hashed, number = record.input, len(self.messages), 0
                for part in content:
                    if type(part) is ToolCall:
                        number += 1
                        self._restore(number, part, find(f"turn-{turn}/call-{number}"))
                record = find(f"turn-{turn + 1}")
                if record is None and turn not in self._after:
                    self.response = Response.from_json(stored)
                    return
                self._close(stored, content)

    def begin(self) -> None:
        """Set the messages before the first turn from `start`: instructions, history and input."""
        said = map(load_message, [*self.start["history"], *self.start["input"]])
        prefix = [*map(Message.system, self.start["instructions"]), *self._earlier, *said]
        self.inputs |= dict.fromkeys(self.start.get("ids", ()), self.start["input"])
        if not self._prefix_length:
            self.tells_results = are_late_results(prefix[len(prefix) - len(self.start["input"]) :])
        self.messages[: self._prefix_length] = prefix
        self._prefix_length = len(prefix)

    def _restore(self, number: int, call: ToolCall, record: EffectRecord | None) -> None:
        if self._entries and ("left", self.turn + 1, number, None) in self._entries:
            return  # any result came after its turn
        if record is not None and record.state in ("completed", "failed"):
            kind: CallKind = "delegation" if record.kind == "agent" else "tool"
            error, output = record.error.get("message") if record.error else None, record.output
        elif entry := self._entries.get(("result", self.turn + 1, number, None)):
            kind, error, output = entry["kind"], entry.get("error"), entry.get("output")
        else:
            return
        result = stored_result(call, output) if error is None else failure(call, error)
        self.set_result(self.turn + 1, number, result, kind)

    def set_result(self, turn: int, number: int, result: ToolResult, kind: CallKind) -> None:
        """Give a call its result, which tells the model of any edit."""
        entry = self._entries and self._entries.get(("edited", turn, number, None))
        results = self.results if turn > self.turn else self.closed[turn].results
        results[number] = with_edit(result, entry["edit"]) if entry else result, kind

    def note_wait(self, turn: int, number: int) -> None:
        """Store that a call waits. Only a cancel request that comes later gives it up."""
        cancels = {"cancels": count} if (count := self._unfinished.cancels) else {}
        self.write({"t": "waited", "turn": turn, "call": number, **cancels})

    def is_awaited(self, turn: int, numbers: Iterable[int]) -> bool:
        """Say whether one of these calls of a turn has waited, and was not cancelled since."""
        entries = (self._entries.get(("waited", turn, number, None)) for number in numbers)
        return any(e and e.get("cancels", 0) >= self._unfinished.cancels for e in entries)

    @property
    def open_calls(self) -> list[int]:
        """The numbers of the open turn's calls that have no result."""
        calls = self.response.tool_calls if self.response else ()
        return [number for number in range(1, len(calls) + 1) if number not in self.results]

    def stand_in(self, turn: int, number: int, call: ToolCall, *, waits: bool) -> ToolResult:
        """Give what the model is told of a call that has no result, as it stands now."""
        return stand_in(call, self._unfinished.stage(call_name(turn, number)), waits=waits)

    def close(self) -> None:
        """Move the open turn into `messages`."""
        assert self.response is not None
        self._close(self.response, self.response.content)

    def _close(self, response: Response | JsonObject, content: tuple[Part, ...]) -> None:
        self._last_turn_start = len(self.messages)
        self.messages += self._messages_of(content, closing=True)
        self._last = Step(response, self.results)
        self.turn += 1
        if self.keeps_steps or self.turn in self.waiting:
            self.closed[self.turn] = self._last
        for _, kind in self.results.values():
            self.counts[kind] += 1
        self.response, self.results = None, {}

    def leave_turn(self) -> None:
        """Close any unfinished turn. Its calls with no result go on waiting, or are given up."""
        if self.response is not None:
            turn, waits = self.turn + 1, self.is_awaited(self.turn + 1, self.open_calls)
            for number in self.open_calls:
                stage = self._unfinished.stage(call_name(turn, number))
                self.write(
                    {"t": "left", "turn": turn, "call": number, "stage": stage, "waits": waits}
                )
            self.close()

    def add_input(self, input: list[JsonObject], ids: Sequence[str] = ()) -> None:
        """Leave any unfinished turn, and add a new input."""
        self._go_on({"t": "input", "messages": input, **({"ids": list(ids)} if ids else {})})

    def add_late_results(self, turn: int) -> None:
        """Tell the model of the results that a closed turn's waiting calls now have, if any."""
        step = self.closed[turn]
        if numbers := [number for number in self.waiting[turn] if number in step.results]:
            told = step.late_results(numbers, f"{turn}_{numbers[0]}")
            calls = [[turn, number] for number in numbers]
            self._go_on({"t": "late", "messages": [*map(dump_message, told)], "calls": calls})

    def _go_on(self, entry: JsonObject) -> None:
        self.leave_turn()
        cut = [message.to_json() for message in self._open_turn()]
        self.write(entry | {"turn": self.turn, "cut": cut})

    def snapshot(self) -> tuple[Message, ...]:
        """Return every message, with a result for each call so that any provider accepts them."""
        return (*self.messages, *self._open_turn())

    @property
    def cut_text(self) -> str:
        """What arrived of the next turn's response, if it was interrupted."""
        return str(
            self._entries.get(("interrupted", self.turn + 1, None, None), {}).get("text", "")
        )

    def count(self, kind: CallKind) -> int:
        open = sum(found == kind for _, found in self.results.values()) if self.results else 0
        return self.counts[kind] + open

    def _open_turn(self) -> Sequence[Message]:
        if self.response is None:
            return [Message.assistant(f"{cut}\n[interrupted]")] if (cut := self.cut_text) else []
        return self._messages_of(self.response.content, closing=False)

    def _messages_of(self, content: tuple[Part, ...], *, closing: bool) -> list[Message]:
        """Give the next turn's response as a message, and then a result for each of its calls."""
        turn, number, results = self.turn + 1, 0, []
        for call in content:
            if type(call) is not ToolCall:
                continue
            number += 1
            if number in self.results:
                results.append(self.results[number][0])
            elif closing:  # earlier releases stored no `left`
                left = self._entries.get(("left", turn, number, None), {})
                waits = left.get("waits", False)
                results.append(stand_in(call, left.get("stage", "in_doubt"), waits=waits))
                if waits:
                    self.waiting.setdefault(turn, []).append(number)
            else:
                waits = self.is_awaited(turn, self.open_calls)
                results.append(self.stand_in(turn, number, call, waits=waits))
        if not results and is_blank(content):
            return []
        messages = [as_message(content, results)]
        for result in results:
            messages.append(Message("tool", (result,)))
        return messages


def call_name(turn: int, number: int) -> str:
    return f"turn-{turn}/call-{number}"


def _key(entry: JsonObject) -> tuple[Any, ...]:
    return entry["t"], entry.get("turn"), entry.get("call"), entry.get("name")


async def read_transcript(store: Store, id: str, path: str = "") -> tuple[Message, ...]:
    """Read an agent's transcript from a store, without running the program or taking its lease.

    `id` is the execution, and `path` the agent's address below it, as in `turn-3/call-1`. Every
    call in the transcript has a result. Raises `NotFound` if no agent has run there.
    """
    return (await load_transcript(store, id, path)).snapshot()


async def load_transcript(store: Store, id: str, path: str = "") -> Transcript:
    prefix = f"{path}/" if path else ""
    address = f"{segment(id)}/{path}" if path else segment(id)
    checkpoint = None
    with suppress(NotFound):
        checkpoint = await Checkpoint.load(store, address, kind=KIND, version=VERSION)
    if checkpoint is None or not checkpoint.revision:
        raise NotFound(
            f"No agent has run at {address!r}. Check the id and the store. "
            "For an agent inside a program, also give its `path`, as `runweave show` prints it."
        )
    records = {record.path: record for record in await list_effects(store, id) if record.named}
    transcript = Transcript(checkpoint, await Unfinished.read(store, id, path))
    transcript.keeps_steps = True
    transcript.load(lambda name: records.get(prefix + name))
    return transcript
