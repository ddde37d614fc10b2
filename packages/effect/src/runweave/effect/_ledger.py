"""The state of an execution's effects and questions: a pure fold over two streams.

`effects:ID` is written by the lease holder. An effect is numbered by `n`, and moves as follows:

    (none) ── started ──> started ── completed ──> completed      never changes again
                │  ▲         ├────── failed ─────> failed         never changes again
                │  │         ├────── doubted ────> started, and listed even while the run is live
                │  └─────────┴────── abandoned ──> abandoned      nothing happened; may start again

A question is `asked`, then `closed` once its answer is taken up, or `withdrawn`.
`control:ID` is written by anyone, and holds the answers and settlements, by inbox item id.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from runweave.core import (
    EffectClass,
    EffectId,
    InboxItem,
    JsonObject,
    Store,
    canonical_json,
    digest,
    parsing,
    read_stream,
    require_format,
    segment,
)

from ._effect import EffectRequest

# What the fold keeps for later, when a wrong type could no longer be traced to the store.
_TEXTS = ("id", "path", "kind", "capability", "subject", "prompt", "item", "text", "by")
_TYPES: dict[str, type] = dict.fromkeys(_TEXTS, str) | {"details": dict, "error": dict}


def _require_types(entry: JsonObject) -> None:
    for key, value in entry.items():
        if key in _TYPES and type(value) is not _TYPES[key]:
            raise TypeError(key)
    if "time" in entry and not abs(entry["time"]) < 6e10:  # as far as a datetime reaches
        raise ValueError("time")


@dataclass(slots=True)
class EffectRecord:
    """All that is stored of one effect. Input and output may hold sensitive content."""

    number: int
    id: EffectId
    path: str
    """Its address below the root; for one that has only a key, its run's."""
    named: bool
    kind: str
    capability: str
    effect: EffectClass
    key: str | None = field(repr=False)
    input: Any = field(repr=False)
    resumable: bool
    state: Literal["started", "completed", "failed", "abandoned"] = "started"
    output: Any = field(default=None, repr=False)
    error: JsonObject | None = None
    attempts: int = 1
    doubts: int = 0
    """How often a settlement proved unusable. Each time makes a new inbox item."""
    doubted: bool = False
    note: str | None = None
    """Why it is in doubt, or who settled it."""
    time: float = 0.0
    """When its last attempt started."""


def change(record: EffectRecord, request: EffectRequest) -> str | None:
    """Name the first part in which a request differs from the one that made a record."""
    for part, stored, asked in (
        ("kind", record.kind, request.kind),
        ("capability", record.capability, request.capability.id),
        ("effect class", record.effect, request.capability.effect),
        ("key", record.key, request.key),
        ("input", canonical_json(record.input), canonical_json(request.input)),
    ):
        if stored != asked:
            return part
    return None


def question_change(item: InboxItem, asked: JsonObject) -> str | None:
    """Name the first part in which a question differs from the one that made an item."""
    parts = ("kind", "subject", "prompt", "details")
    return next(
        (p for p in parts if canonical_json(getattr(item, p)) != canonical_json(asked[p])), None
    )


def place_of(record: EffectRecord) -> str:
    """Give an effect's own path. One that has only a key is where its approval would be."""
    if record.named:
        return record.path
    name = record.capability.split(":", 1)[-1]
    return f"{record.path}/{segment(name)}/{segment(record.key or '')}".removeprefix("/")


def is_named(request: EffectRequest) -> bool:
    return request.name is not None and request.scope == "execution"


@dataclass(slots=True)
class Question:
    item: InboxItem
    open: bool = True


class Ledger:
    """Every effect and question of one execution."""

    def __init__(self, execution_id: str) -> None:
        self.execution_id = execution_id
        self._root = segment(execution_id)
        self.effects: list[EffectRecord] = []
        self.by_path: dict[str, EffectRecord] = {}
        self.by_key: dict[tuple[str, str], EffectRecord] = {}
        self.started: dict[int, EffectRecord] = {}
        self.questions: dict[str, Question] = {}
        self.unanswered: dict[str, Question] = {}
        self.replies: dict[str, JsonObject] = {}
        self.control_length = 0
        self._asked = 0

    def load(self, entries: Iterable[JsonObject]) -> None:
        what = f"The record of effects of {self.execution_id!r}"
        with parsing(what):
            for entry in entries:
                require_format(entry, what)
                _require_types(entry)
                self.apply(entry)

    def hear(self, control: list[JsonObject]) -> None:
        """Take in the control stream. The first reply to an item is the one that counts."""
        for entry in control[self.control_length :]:
            with parsing(what := f"The control stream of {self.execution_id!r}"):
                require_format(entry, what)
                _require_types(entry)
            if "item" in entry:
                self.replies.setdefault(entry["item"], entry)
        self.control_length = len(control)

    @property
    def status(self) -> str:
        """What the header of `effects:ID` says, so that the inbox need read only `open` ones."""
        return "open" if self.started or self.unanswered else "clear"

    def find(self, request: EffectRequest, path: str) -> EffectRecord | None:
        """Give the record at a request's place, or else the one with its key."""
        record = self.by_path.get(path) if is_named(request) else None
        if record is None and request.key is not None:
            record = self.by_key.get((request.capability.id, request.key))
        return record

    def apply(self, entry: JsonObject) -> None:
        match entry["t"]:
            case "started" if "id" in entry:
                self._begin(entry)
            case "asked":
                self._ask(entry)
            case "closed":
                self.unanswered.pop(entry["path"]).open = False
            case "withdrawn":
                del self.questions[entry["path"]], self.unanswered[entry["path"]]
            case _:
                self._advance(self.effects[entry["n"]], entry)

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
        self.effects.append(record)
        self.started[record.number] = record
        if record.named:
            self.by_path[record.path] = record
        if record.key is not None:
            self.by_key[record.capability, record.key] = record

    def _advance(self, record: EffectRecord, entry: JsonObject) -> None:
        match record.state, entry["t"]:
            case "started", "completed":
                record.state, record.output = "completed", entry["output"]
            case "started", "failed":
                record.state, record.error = "failed", entry["error"]
                if entry.get("frees_key") and record.key is not None:
                    del self.by_key[record.capability, record.key]
            case "started", "abandoned":
                record.state = "abandoned"
            case "started", "doubted":
                record.doubted = True
                record.doubts += entry.get("again", False)
            case "abandoned", "started":
                record.state, record.doubted, record.time = "started", False, entry["time"]
                record.attempts += 1
            case _:
                raise ValueError("illegal transition")
        record.note = entry.get("note")
        if record.state == "started":
            self.started[record.number] = record
        else:
            del self.started[record.number]

    def _ask(self, entry: JsonObject) -> None:
        path, self._asked = entry["path"], self._asked + 1
        item = InboxItem(
            id=self._item_id([self._asked, path, entry["prompt"], entry["details"]]),
            kind=entry["kind"],
            execution_id=self.execution_id,
            address=self.address(path),
            subject=entry["subject"],
            prompt=entry["prompt"],
            details=entry["details"],
            created=datetime.fromtimestamp(entry["time"], UTC),
        )
        self.questions[path] = self.unanswered[path] = Question(item)

    def address(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root

    def doubt(self, record: EffectRecord) -> InboxItem:
        """Give the inbox item for a started effect, which binds its current attempt."""
        subject = record.capability.split(":", 1)[-1]
        details = {"effect_id": record.id, "kind": record.kind, "effect": record.effect}
        return InboxItem(
            id=self._item_id([record.id, record.attempts, record.doubts]),
            kind="in_doubt",
            execution_id=self.execution_id,
            address=self.address(record.path),
            subject=subject,
            prompt=f"Did {subject} happen? {record.note or 'It started but recorded no result.'}",
            details=details | {"key": record.key, "input": record.input},
            created=datetime.fromtimestamp(record.time, UTC),
        )

    def waiting(self, *, live: bool) -> Iterator[InboxItem]:
        """Give what waits for a person. A live owner's effects in flight are not in doubt."""
        doubts = (r for r in self.started.values() if not r.resumable and (r.doubted or not live))
        for item in (*(q.item for q in self.unanswered.values()), *map(self.doubt, doubts)):
            if item.id not in self.replies:
                yield item

    def _item_id(self, binding: list[Any]) -> str:
        return f"{self.execution_id}:{digest(binding)[:10]}"


async def read_ledger(store: Store, execution_id: str) -> Ledger:
    ledger = Ledger(execution_id)
    what = f"The record of effects of {execution_id!r}"
    ledger.load(await read_stream(store, f"effects:{execution_id}", what=what))
    ledger.hear(await read_stream(store, f"control:{execution_id}"))
    return ledger
