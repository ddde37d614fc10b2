"""Checkpoints what unfinished calls have read, so that they can be resumed safely. Also lists the
questions that have been posted to the inbox.

The notes are stored in the same commits as the calls' effects. So even if the context was not
saved, a call is resumed at its address only if all that it had read is still the same.

    {"call": "reactor/producer/subject/0", "reads": {id: hash}, "queries": [[query, hash]]}
    {"call": ..., "acted": true}        it has reached an effect, or waited
    {"call": ..., "replaced": true}
    {"posted": name}, {"unposted": name}
"""

from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from runweave.core import JsonObject, Run
from runweave.core.extend import Checkpoint, parsing
from runweave.effect import withdraw

from .._log.graph import Graph, fingerprint
from .._log.records import Query
from .._log.tracking import Reads


@dataclass(slots=True)
class CallNote:
    fingerprints: dict[str | Query, str] = field(default_factory=dict)
    events: str | None = None
    acted: bool = False
    replaced: bool = False
    stale: bool = False
    """Whether it knowingly read something stale."""


@dataclass(slots=True, eq=False)
class RunningCall:
    """A running call, and how many of its reads are already checkpointed."""

    name: str
    reads: Reads
    events: str | None
    seen: int = 0
    queries: int = 0


class CallCheckpoint:
    def __init__(self, run: Run, graph: Graph, checkpoint: Checkpoint) -> None:
        self.notes: dict[str, CallNote] = {}
        self.posted: set[str] = set()
        self.running: set[RunningCall] = set()
        self._run, self._graph, self._checkpoint = run, graph, checkpoint

    @classmethod
    async def open(cls, run: Run, graph: Graph) -> Self:
        checkpoint = await Checkpoint.open(run, kind="runweave.context", version=1)
        unfinished = cls(run, graph, checkpoint)
        with parsing(f"The checkpoint {checkpoint.id!r}"):
            for entry in checkpoint.payloads:
                unfinished._fold(entry)
        return unfinished

    def write(self, entry: JsonObject) -> None:
        self._checkpoint.append(entry)
        self._fold(entry)

    def _fold(self, entry: JsonObject) -> None:
        if "posted" in entry:
            self.posted.add(entry["posted"])
        elif "unposted" in entry:
            self.posted.discard(entry["unposted"])
        else:
            note = self.notes.setdefault(entry["call"], CallNote(events=entry.get("events")))
            note.fingerprints.update(entry.get("reads", ()))
            note.fingerprints.update((tuple(q), mark) for q, mark in entry.get("queries", ()))
            for flag in ("acted", "replaced", "stale"):
                if entry.get(flag):
                    setattr(note, flag, True)

    def note_all(self) -> None:
        """Checkpoint the reads of every running call. Called before each store commit."""
        for running in self.running:
            self.note(running)

    def note(self, running: RunningCall, *, acted: bool = False) -> None:
        graph, reads, known = self._graph, running.reads, self.notes.get(running.name)
        old = known.fingerprints if known else {}
        seen = list(islice(reads.seen.copy().items(), running.seen, None))
        queries = list(islice(reads.queries.copy(), running.queries, None))
        running.seen, running.queries = running.seen + len(seen), running.queries + len(queries)
        entry: JsonObject = {
            "reads": {id: fingerprint(v.value if v else None) for id, v in seen if id not in old},
            "queries": [[list(q), graph.fingerprint(q)] for q in queries if q not in old],
            "acted": acted and not (known and known.acted),
            "events": None if known else running.events,
        }
        entry["stale"] = not graph.state.stale.isdisjoint(entry["reads"])
        if entry := {name: part for name, part in entry.items() if part}:
            self.write({"call": running.name, **entry})

    def find(self, slot: str, number: int) -> tuple[int, CallNote | None]:
        """Give the first call of a slot, from `number` on, that has not been replaced."""
        while (note := self.notes.get(f"{slot}/{number}")) is not None and note.replaced:
            number += 1
        return number, note

    def reads_unchanged(self, note: CallNote) -> bool:
        return all(self._graph.fingerprint(key) == mark for key, mark in note.fingerprints.items())

    async def next_call(self, slot: str, first: int, events: str | None) -> tuple[int, bool]:
        """Give the number of a slot's next call, and whether it replaces one that had acted."""
        while True:
            number, note = self.find(slot, first)
            if note is None or (note.events == events and self.reads_unchanged(note)):
                return number, any(self.notes[f"{slot}/{n}"].acted for n in range(first, number))
            await self.replace(f"{slot}/{number}")

    async def replace(self, name: str) -> None:
        await withdraw(self._run, name)
        self.write({"call": name, "replaced": True})

    async def withdraw_abandoned(self, wanted: set[tuple[str, str]]) -> None:
        """Withdraw the inbox items of unfinished calls that no job will resume."""
        calls = self._graph.state.calls
        for name, note in self.notes.items():
            reactor, producer, subject, number = name.split("/")
            last = calls.get(f"{reactor}/{producer}/{subject}")
            finished = last is not None and last.number >= int(number)
            if not (finished or note.replaced or (reactor, subject) in wanted):
                await withdraw(self._run, name)
