"""Reading one run from a store: its tree, effects and inbox, and its export."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from runweave.agent import read_transcript
from runweave.context import SessionStore
from runweave.core import (
    Event,
    InboxItem,
    JournalReader,
    JsonObject,
    NotFound,
    Store,
    StoredExecution,
)
from runweave.core.extend import parsing
from runweave.effect import Answer, EffectRecord, Inbox, list_effects
from runweave.model import Message

from ._runs import get_run, run_to_json
from ._spans import Span, build_tree

_EFFECT_FIELDS = (
    *("id", "path", "kind", "capability", "effect", "key"),
    *("state", "attempts", "input", "output", "error", "note"),
)


@dataclass(frozen=True, slots=True)
class RunRecord:
    """A run's status, tree, events, effects and inbox, as they were when it was read."""

    store: Store
    run: StoredExecution
    root: Span
    events: list[Event]
    effects: list[EffectRecord]
    inbox: list[InboxItem]
    answers: list[tuple[InboxItem, Answer]]
    _journal: JournalReader

    @classmethod
    async def read(cls, store: Store, id: str, earlier: "RunRecord | None" = None) -> Self:
        """Read a run, or raise `NotFound`. Given an `earlier` record, only new events are read."""
        # Each read is at least as new as the one before, so every event finds its effect.
        run = await get_run(store, id)
        journal = earlier._journal if earlier else JournalReader(store, id)
        events = [*(earlier.events if earlier else ()), *await journal.read()]
        events.sort(key=lambda event: event.micros)
        effects = await list_effects(store, id)
        inbox, answers = await Inbox(store).items(id), await Inbox(store).answers(id)
        if run.status not in ("running", "completed"):
            inbox += [
                i for i in await _doubts_under_shared_keys(store, events, effects) if i not in inbox
            ]
        asked = [*((item, None) for item in inbox), *answers]
        live_at = time.time() if run.status == "running" else None
        with parsing(f"The journal of {id!r}"):
            root = build_tree(run.name, _without_refusals(events), effects, asked, live_at=live_at)
        root.status, root.tokens, root.cost = run.status, run.usage.tokens, run.usage.cost
        root.intervals = root.intervals or [(run.started.timestamp(), run.updated.timestamp())]
        return cls(store, run, root, events, effects, inbox, answers, journal)

    @property
    def agents(self) -> list[Span]:
        """The spans that have a transcript."""
        return [span for _, span in self.root.walk() if span.agent is not None]

    async def transcript(self, agent: Span) -> tuple[Message, ...]:
        """Read the messages of one of `agents`."""
        with suppress(NotFound):
            return await read_transcript(self.store, self.run.id, agent.path)
        return ()

    def to_json(self) -> JsonObject:
        """Give the run as `runweave show --json` prints it."""
        inbox = [item.to_json() for item in self.inbox]
        return run_to_json(self.run) | {"tree": self.root.to_json(), "inbox": inbox}


async def export_run(store: Store, id: str) -> JsonObject:
    """Give all that is stored of a run as one JSON object, prompts and arguments included."""
    record = await RunRecord.read(store, id)
    transcripts = [(agent, await record.transcript(agent)) for agent in record.agents]
    contexts = await SessionStore(store).of_execution(id)
    return {
        "v": 1,
        **record.to_json(),
        "answers": [
            {"item": item.to_json(), "text": a.text, "by": a.by, "time": a.time.isoformat()}
            for item, a in record.answers
        ],
        "effects": [{name: getattr(e, name) for name in _EFFECT_FIELDS} for e in record.effects],
        "transcripts": [
            {"path": span.path, "agent": span.agent, "messages": [m.to_json() for m in messages]}
            for span, messages in transcripts
        ],
        "contexts": {name: context.to_dict() for name, context in contexts.items()},
        "events": [_event_json(event) for event in record.events],
    }


def _event_json(event: Event) -> JsonObject:
    return {
        "id": event.id,
        "time": event.time.isoformat(),
        "type": event.type,
        "run": event.run_id,
        "parent": event.parent_run_id,
        "cause": event.cause_id,
        "data": dict(event.data),
    }


def _without_refusals(events: list[Event]) -> list[Event]:
    """Leave out the reruns that were refused, which changed nothing."""
    kept: list[Event] = []
    start = 0
    for event in events:
        if event.parent_run_id is None and event.type == "run.started":
            start = len(kept)
        kept.append(event)
        if event.type.startswith("run.") and event.data.get("refused"):
            del kept[start:]
    return kept


async def _doubts_under_shared_keys(
    store: Store, events: list[Event], effects: list[EffectRecord]
) -> list[InboxItem]:
    """Find a run's effects in doubt under store-wide keys. Format 1 did not link them to it."""
    requests = {e.id: e.data["effect"] for e in events if e.type == "effect.requested"}
    completed = {e.cause_id for e in events if e.type == "effect.completed"}
    unfinished = {effect for id, effect in requests.items() if id not in completed}
    unfinished -= {effect.id for effect in effects}
    items = await Inbox(store).items() if unfinished else []
    return [i for i in items if i.kind == "in_doubt" and i.details["effect_id"] in unfinished]
