"""The state of an execution's effects, questions and calls: a pure fold over two streams.

`effects:ID` is written by the lease holder. An effect is numbered by `n`, and moves as follows:

    (none) ── started ──> started ── completed ──> completed      never changes again
                │  ▲         ├────── failed ─────> failed         never changes again
                │  │         ├────── doubted ────> started, and listed even while the run is live
                │  └─────────┴────── abandoned ──> abandoned      nothing happened; may start again

The other entries name a `path`:

    asked, closed, withdrawn    a question; it is closed once its answer is taken up
    waiting, woke               a sleep or a wait for a signal, and what ended it
    called, ended               a call that has no `started` entry to describe it, or none yet;
                                with `n`, a new label for that effect
    raised                      a failure of that call which the program went on from
    stands                      something was written because of that failure
    retried                     its failures from the `first` on no longer count

A `started` or `completed` record is stored as a row (see `RowReader`), and each of the others as
an entry of its own.

`control:ID` is written by anyone, and holds the answers and settlements, by inbox item id,
and the signals.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import product
from typing import Any

from runweave.core import InboxItem, JsonObject, Store, Wait, digest
from runweave.core.extend import Control, RowReader, parsing, read_stream, require_format, segment

from .._basics.record import (
    Call,
    EffectRecord,
    Question,
    WaitRecord,
    is_within,
    place_of,
    subject_of,
)
from .._basics.traits import is_write
from .calls import Calls
from .entries import numbered_question, read_call, require_start_types, require_types
from .signals import Signals

KIND = "effects"
CHANGED_CALL = "changed_call"
"""The subject of the question whether a new call is a stored one."""
_BATCH = 32  # how many entries are turned into records at a time


def stream_of(execution_id: str) -> str:
    return f"{KIND}:{execution_id}"


def late_id(execution_id: str) -> str:
    """Name the ledger in which owners that had lost an execution's lease report their writes."""
    return f"late-{digest(execution_id)[:32]}"


class Ledger:
    """Every effect, question and call of one execution."""

    def __init__(self, execution_id: str) -> None:
        self.execution_id = execution_id
        self.length = 0
        self.effects: list[EffectRecord] = []
        self.by_path: dict[str, EffectRecord] = {}
        self.by_key: dict[tuple[str, str], EffectRecord] = {}
        self.started: dict[int, EffectRecord] = {}
        self.questions: dict[str, Question] = {}
        self.unanswered: dict[str, Question] = {}
        self.replaced: list[Question] = []
        """Approvals that had been answered, and were then asked for again."""
        self.withdrawn: list[Question] = []
        self.result_schemas: dict[str, JsonObject] = {}
        """By capability, the schema of a write's result. It is stored with the first such write."""
        self.changes: dict[str, Question] = {}
        """The questions whether a new call is a stored one."""
        self.waits: dict[str, WaitRecord] = {}
        self.calls = Calls()
        self.open_keys: dict[str, Call] = {}
        """The calls under store-wide keys that are not known to have ended."""
        self.failures: dict[str, list[JsonObject]] = {}
        self.active: set[str] = set()
        """The paths below which something was written or asked."""
        self.acts: dict[int | str, int] = {}
        """The offset of each write that may have acted, question and wait, oldest first."""
        self.replies: dict[str, JsonObject] = {}
        self.has_format_1 = False
        self.cancels = 0
        self.control_length = 0
        self._root = segment(execution_id)
        self._asked = 0

    @cached_property
    def signals(self) -> Signals:
        return Signals()

    def knows(self, path: str) -> bool:
        """Say whether anything is stored at a path. A failure is stored with its call."""
        return path in self.calls.stored or path in self.questions or path in self.by_path

    def load(self, entries: Iterable[JsonObject]) -> None:
        with parsing(what := _title(self.execution_id)):
            for entry in entries:
                if entry.get("v") != 2:  # which was checked as it was read
                    require_format(entry, what)
                    self.has_format_1 = True
                if (t := entry["t"]) == "started" and "id" in entry:
                    require_start_types(entry)
                elif t != "completed":  # it has nothing that must be of one type
                    require_types(entry)
                self.apply(entry)

    def load_replies(self, control: list[JsonObject]) -> None:
        """Take in the control stream. The first reply to an item is the one that counts."""
        for entry in control[self.control_length :]:
            with parsing(what := f"The control stream of {self.execution_id!r}"):
                require_format(entry, what)
                require_types(entry)
            if "item" in entry:
                self.replies.setdefault(entry["item"], entry)
            elif entry.get("t") == "signal":
                with parsing(what):
                    self.signals.add(entry)
            self.cancels += entry.get("t") == "cancel"
        self.control_length = len(control)

    @property
    def status(self) -> str:
        """What the header of `effects:ID` says, so that the inbox need read only `open` ones."""
        return "open" if self.started or self.unanswered or self.open_keys else "clear"

    def apply(self, entry: JsonObject) -> None:
        match entry["t"]:
            case "started" if "id" in entry:
                self._begin(entry)
            case "completed":
                self._complete(self.effects[entry["n"]], entry)
            case "failed" | "abandoned" | "doubted" | "started":
                self._advance(self.effects[entry["n"]], entry)
            case "asked":
                self._ask(entry)
            case "closed":
                self.unanswered.pop(entry["path"]).open = False
            case "withdrawn":
                self.withdrawn.append(self.questions.pop(entry["path"]))
                del self.unanswered[entry["path"]]
                self.changes.pop(entry["path"], None)
            case "waiting":
                self._wait(entry)
            case "woke":
                self._wake(self.waits[entry["path"]], entry)
            case "called":
                self._call(entry)
            case "ended":
                self._end(self.calls[entry["path"]], acted=entry.get("acted", True))
            case "raised":
                self.failures.setdefault(entry["path"], []).append(entry | {"offset": self.length})
            case "stands":
                for failure in self.failures[entry["path"]]:
                    failure["stands"] = failure.get("stands") or failure["ask"] == entry["ask"]
            case "retried":
                del self.failures[entry["path"]][entry["first"] :]
            case _:
                raise ValueError("unknown entry")
        self.length += 1

    def _begin(self, entry: JsonObject) -> None:
        record = EffectRecord(
            len(self.effects),
            entry["id"],
            entry["path"],
            entry.get("named", True),
            entry["kind"],
            entry["capability"],
            entry["effect"],
            entry.get("key"),
            entry["input"],
            entry.get("resumable", False),
            time=entry["time"],
        )
        if "call" in entry or record.key is not None or "edited" in entry or not record.named:
            call = read_call(entry, place_of(record))
            call.record, path = record, call.path
            self.calls.add(call, record)
        else:
            self.calls.stored[path := record.path] = record
        self.started[record.number] = record
        self.effects.append(record)
        if "returns" in entry:
            self.result_schemas[record.capability] = entry["returns"]
        if record.named:
            self.by_path[record.path] = record
        if record.key is not None:
            self.by_key[record.capability, record.key] = record
        self._note_start(record, entry, path)

    def _complete(self, record: EffectRecord, entry: JsonObject) -> None:
        del self.started[record.number]  # which refuses a record in any other state
        record.state, record.output, record.note = "completed", entry["output"], entry.get("note")
        self.calls.end(record.number, self.length)

    def _advance(self, record: EffectRecord, entry: JsonObject) -> None:
        call = self.calls.of(record)
        match record.state, entry["t"]:
            case "started", "failed":
                record.state, record.error, call.ended = "failed", entry["error"], self.length
                if entry.get("frees_key") and call.key is not None:
                    self.by_key.pop((call.capability, call.key), None)
                    if entry["error"].get("retry") != "safe":
                        self._spend_approval(call)
            case "started", "abandoned":
                record.state, call.waits = "abandoned", tuple(entry.get("waits", ()))
                call.code = entry.get("code")
                if entry.get("may_have_acted"):
                    self._spend_approval(call)
                elif not call.waits:
                    self.acts.pop(record.number, None)
            case "started", "doubted":
                record.doubted = True
                record.doubts += entry.get("again", False)
            case "abandoned", "started":
                record.state, record.doubted, record.time = "started", False, entry["time"]
                record.attempts += 1
                self._note_start(record, entry, call.path)
            case _:
                raise ValueError("illegal transition")
        record.note = entry.get("note")
        if record.state == "started":
            self.started[record.number] = record
        else:
            del self.started[record.number]

    def _note_start(self, record: EffectRecord, entry: JsonObject, path: str) -> None:
        if record.edited or "edited" in entry:
            record.edited = "edited" in entry
            record.input = entry.get("edited", self.calls.of(record).input)
        if not record.resumable and is_write(record.kind, record.effect):
            self._note_act(record.number, path)

    def _note_act(self, what: int | str, path: str) -> None:
        self.acts.pop(what, None)
        self.acts[what] = self.length
        while path and (path := path.rpartition("/")[0]) not in self.active:
            self.active.add(path)

    def _spend_approval(self, call: Call) -> None:
        if is_write(call.kind, call.effect) and call.path in self.questions:
            self.questions[call.path].spent = True

    def _call(self, entry: JsonObject) -> None:
        call = read_call(entry, entry["path"])
        call.record = self.by_path.get(call.path)
        if "n" not in entry:
            self.calls.add(call)
        else:
            earlier = self.calls.of(record := self.effects[entry["n"]])
            call.record, call.ended, call.waits = earlier.record, earlier.ended, earlier.waits
            call.code = earlier.code
            self.calls.add(call, record)
            if call.key is not None:
                self.by_key[call.capability, call.key] = record
            if call.name is not None or call.key is None:
                self.by_path[call.path] = record
        if "execution" in entry:
            call.key_execution, self.open_keys[call.path] = entry["execution"], call
            if is_write(call.kind, call.effect):
                self._note_act(entry["execution"], call.path)

    def _end(self, call: Call, *, acted: bool) -> None:
        self.open_keys.pop(call.path, None)
        if acted:
            call.ended = self.length
        else:
            self.acts.pop(call.key_execution or "", None)

    def _ask(self, entry: JsonObject) -> None:
        path, self._asked = entry["path"], self._asked + 1
        item = InboxItem(
            id=self._item_id([self._asked, path, entry["prompt"], entry["details"]]),
            kind=entry["kind"],
            execution_id=entry.get("about", self.execution_id),
            address=entry.get("address") or self.address(path),
            subject=entry["subject"],
            prompt=entry["prompt"],
            details=entry["details"],
            created=datetime.fromtimestamp(entry["time"], UTC),
            expires=datetime.fromtimestamp(entry["expires"], UTC) if "expires" in entry else None,
        )
        if (earlier := self.questions.get(path)) is not None:
            self.replaced.append(earlier)
        question = Question(item, entry.get("cancels", 0), validated="cancels" in entry)
        question.schema = entry.get("schema")
        self.questions[path] = self.unanswered[path] = question
        if item.subject == CHANGED_CALL and "/~changed-" in path:
            self.changes[path] = question
            return
        self._note_act(item.id, path)
        if path not in self.calls and (call := numbered_question(item, path)):
            self.calls.add(call)

    def _wait(self, entry: JsonObject) -> None:
        path, id = entry["path"], self._item_id(["wait", entry["path"]])
        until = None if entry["until"] is None else datetime.fromtimestamp(entry["until"], UTC)
        wait = Wait(id, entry["kind"], self.execution_id, self.address(path), entry["name"], until)
        self.waits[path] = WaitRecord(wait, path)
        self._note_act(id, path)

    def _wake(self, record: WaitRecord, entry: JsonObject) -> None:
        record.ending, self.calls[record.path].ended = entry, self.length
        if "signal" in entry:
            self.signals.take(record.wait.name, entry["signal"])

    def address(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root

    def record_of(self, call: Call) -> EffectRecord | None:
        """Give the record at a call's path, or else the one with its key."""
        record = self.by_path.get(call.path)
        if record is None and call.key is not None:
            record = self.by_key.get((call.capability, call.key))
        return record

    def may_have_acted(self, call: Call) -> bool:
        if (record := call.record) is None:
            return call.key_execution in self.acts
        return record.number in self.acts and (record.error or {}).get("retry") != "safe"

    def writes_below(self, path: str) -> Iterator[Call]:
        """Give the writes below a path that may have acted."""
        for call in self.calls.values() if path in self.active else ():
            if call.path != path and is_within(call.path, path) and self.may_have_acted(call):
                yield call

    def is_cancelled(self, question: Question) -> bool:
        """Say whether it is an approval that was asked for before a cancel request came."""
        return question.item.kind == "approval" and question.cancels < self.cancels

    def doubt(self, record: EffectRecord) -> InboxItem:
        """Give the inbox item for a started effect, which binds its current attempt."""
        subject = subject_of(record.capability)
        details = {"effect_id": record.id, "kind": record.kind, "effect": record.effect}
        return InboxItem(
            id=self._item_id([record.id, record.attempts, record.doubts]),
            kind="in_doubt",
            execution_id=self.execution_id,
            address=self.address(record.path),
            subject=subject,
            prompt=_doubt_prompt(record, subject),
            details=details | {"key": record.key, "input": record.input},
            created=datetime.fromtimestamp(record.time, UTC),
        )

    def doubts(self) -> Iterator[InboxItem]:
        """Give every item that its effects may have had, one for each attempt and doubt."""
        for record in self.effects:
            for attempts, doubts in product(range(record.attempts), range(record.doubts + 1)):
                yield self.doubt(replace(record, attempts=attempts + 1, doubts=doubts, note=None))

    def waiting(self, *, live: bool, within: str = "") -> Iterator[InboxItem]:
        """Give what waits for a person. A live owner's effects in flight are not in doubt."""
        items = [
            question.item
            for path, question in self.unanswered.items()
            if is_within(path, within) and not self.is_cancelled(question)
        ]
        items += [
            self.doubt(record)
            for record in self.started.values()
            if not record.resumable
            and (record.doubted or not live)
            and is_within(self.calls.of(record).path, within)
        ]
        return (item for item in items if item.id not in self.replies)

    def _item_id(self, binding: list[Any]) -> str:
        return f"{self.execution_id}:{digest(binding)[:10]}"


def _doubt_prompt(record: EffectRecord, subject: str) -> str:
    if is_write(record.kind, record.effect):
        return f"Did {subject} happen? {record.note or 'It started but recorded no result.'}"
    if record.kind == "model":
        fact = f"Ask {subject} again? The call was interrupted, and a new one is charged too."
    else:
        fact = f"Try {subject} again? It was interrupted, and changes nothing, so that is safe."
    return f"{fact} {record.note}" if record.note else fact


def records_of(entries: list[JsonObject]) -> Iterator[JsonObject]:
    """Give the records in all the entries of `effects:ID`, and empty the list on the way.

    So what has been folded is freed at once, and the garbage collector has less to look through.
    """
    reader = RowReader()
    entries.reverse()
    while batch := entries[-_BATCH:]:
        del entries[-_BATCH:]
        yield from reader.records(reversed(batch))


async def read_records(store: Store, execution_id: str) -> list[JsonObject]:
    records = await _read(store, execution_id)
    with parsing(_title(execution_id)):
        return list(records)


async def _read(store: Store, execution_id: str) -> Iterator[JsonObject]:
    return records_of(await read_stream(store, stream_of(execution_id), what=_title(execution_id)))


def _title(execution_id: str) -> str:
    return f"The record of effects of {execution_id!r}"


async def read_ledger(store: Store, execution_id: str) -> Ledger:
    ledger = Ledger(execution_id)
    ledger.load(await _read(store, execution_id))
    ledger.load_replies((await Control.read(store, execution_id)).entries)
    return ledger
