"""Tracing an artifact back to its sources, effects and decisions."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from typing import Any

from runweave.context import (
    Artifact,
    ArtifactNotFound,
    AuditReport,
    Context,
    ProvenanceEntry,
    SessionStore,
    build_report,
)
from runweave.core import InboxItem, InvalidInput, JsonObject, NotFound, Store, get_execution
from runweave.core.extend import segment
from runweave.effect import Answer, EffectRecord, Inbox, list_effects

from ._cited import ANSWER, cited_context


@dataclass(frozen=True, slots=True)
class Provenance:
    """Where an artifact came from: its audit report, with the run's effects and inbox items."""

    report: AuditReport
    effects: Mapping[str, EffectRecord]
    asked: list[tuple[InboxItem, Answer | None]]

    @classmethod
    async def of(
        cls, store: Store, execution_id: str, context: Context, artifact_id: str
    ) -> "Provenance":
        """As `why`, for a context that is already loaded."""
        inbox = Inbox(store)
        waiting = [
            (item, None) for item in await inbox.items(execution_id) if item.kind != "in_doubt"
        ]
        effects: dict[str, EffectRecord] = {
            e.id: e for e in await list_effects(store, execution_id)
        }
        report = _report(context, execution_id, artifact_id, effects.get(artifact_id))
        return cls(report, effects, [*await inbox.answers(execution_id), *waiting])

    def effects_of(self, entry: ProvenanceEntry) -> list[EffectRecord]:
        """Give the effects that made an entry. For the traced one, add tool calls naming it."""
        found = {id: self.effects[id] for id in entry.effects if id in self.effects}
        if entry is self.report.answer:
            tools = (e for e in self.effects.values() if e.kind == "tool")
            found |= {e.id: e for e in tools if _mentions([e.key, e.input], entry.id)}
        return list(found.values())

    def asked_about(self, entry: ProvenanceEntry) -> list[tuple[InboxItem, Answer | None]]:
        """Give the inbox items behind an entry. For the traced one, add items naming it."""
        below = f"{segment(self.report.session_id)}/{entry.call}/"
        return [
            (item, answer)
            for item, answer in self.asked
            if (entry.call and item.address.startswith(below))
            or (entry is self.report.answer and _mentions(item.details, entry.id))
        ]

    def to_json(self) -> JsonObject:
        """Give the chain as `runweave why --json` prints it."""
        report = self.report
        return {
            "id": report.session_id,
            "artifact": report.answer.id,
            "hash": report.context_sha256,
            "sources": report.sources,
            "relations": [link._asdict() for link in report.relations],
            "chain": [
                asdict(entry)
                | {"effects": [_effect_json(effect) for effect in self.effects_of(entry)]}
                | {"decisions": [_decision_json(*asked) for asked in self.asked_about(entry)]}
                for entry in (report.answer, *report.provenance)
            ],
        }

    def tree(self) -> dict[str, list[tuple[str, ProvenanceEntry]]]:
        """Map each artifact's id to its direct sources, each with its relation."""
        report, links = self.report, dict[str, dict[str, str]]()
        for link in report.relations:
            links.setdefault(link.source_id, {})[link.target_id] = link.relation
        unplaced, below = {entry.id: entry for entry in report.provenance}, {}
        for entry in (report.answer, *report.provenance):
            onward = dict.fromkeys(entry.reads, "read") | links.get(entry.id, {})
            below[entry.id] = [
                (how, unplaced.pop(id)) for id, how in onward.items() if id in unplaced
            ]
        return below


async def why(store: Store, execution_id: str, artifact_id: str) -> Provenance:
    """Trace an artifact or an effect of a run back to where it came from. Raises `NotFound`.

    An artifact that has been removed is explained as it last stood. For an agent, `answer` leads
    to the passages that it cites and the tool results that it rests on.
    """
    await get_execution(store, execution_id)
    contexts = await SessionStore(store).of_execution(execution_id)
    newest = reversed(list(contexts.values()))
    for context in sorted(newest, key=lambda context: context.get(artifact_id) is None):
        with suppress(ArtifactNotFound):
            return await Provenance.of(store, execution_id, context, artifact_id)
    if artifact_id == ANSWER and (cited := await cited_context(store, execution_id)) is not None:
        return await Provenance.of(store, execution_id, cited, artifact_id)
    raise _not_found(contexts, execution_id, artifact_id)


def _report(
    context: Context, execution_id: str, id: str, effect: EffectRecord | None
) -> AuditReport:
    try:
        report = build_report(context, id, session_id=execution_id)
    except ArtifactNotFound:
        if effect is None:
            raise
        report = _report_on_loose_effect(context, execution_id, effect)
    if effect is None:
        return report
    return replace(report, answer=replace(report.answer, data=effect.input))


def _report_on_loose_effect(
    context: Context, execution_id: str, effect: EffectRecord
) -> AuditReport:
    """Trace an effect that no finished call made, by the artifact that it or its address names."""
    for text in (*_texts([effect.key, effect.input]), *map(_unescaped, effect.path.split("/"))):
        with suppress(ArtifactNotFound, InvalidInput):
            report = build_report(context, text, session_id=execution_id)
            about = (effect.id,), (text,), None, False, None
            entry = ProvenanceEntry(effect.id, "effect", 0, None, None, None, None, None, *about)
            return replace(report, answer=entry, provenance=(report.answer, *report.provenance))
    raise ArtifactNotFound(effect.id)


def _unescaped(part: str) -> str:
    return re.sub("%([0-9a-fA-F]{6})", lambda found: chr(int(found[1], 16)), part)


def search_artifacts(context: Context, query: str) -> list[Artifact[Any]]:
    """Find text, in any letter case, in the ids, locators and whole values of artifacts.

    Those whose id or locator it is come first.
    """
    wanted, exact, others = _folded(query.strip()), [], []
    for artifact in context.list_artifacts():
        names = [_folded(artifact.id), _folded(context.locator(artifact.id) or "")]
        if wanted in names and wanted:
            exact.append(artifact)
        elif any(
            wanted in text for text in (*names, *(_folded(str(v)) for v in _values(artifact.raw)))
        ):
            others.append(artifact)
    return exact + others


def artifacts_behind(context: Context, item: InboxItem) -> list[Artifact[Any]]:
    """Give the artifacts that an inbox item names, or that the reactor which asks was woken by."""
    named = dict.fromkeys([*_texts(item.details), *map(_unescaped, item.address.split("/")[1:])])
    return [artifact for artifact in context.list_artifacts() if artifact.id in named]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _values(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _values(part)
    elif value is not None:
        yield value


def _not_found(contexts: Mapping[str, Context], execution_id: str, artifact_id: str) -> NotFound:
    ids = [artifact.id for context in contexts.values() for artifact in context.list_artifacts()]
    if not ids:
        return NotFound(f"{execution_id!r} has no artifacts: only a run with a context keeps them.")
    near = [id for id in ids if artifact_id in id] or get_close_matches(artifact_id, ids[-2000:])
    examples = ", ".join(near[:3] or ids[-3:]).replace("\n", r"\n").replace("\t", r"\t")
    missing = f"{execution_id!r} has no artifact {artifact_id!r}"
    return NotFound(f"{missing}. It has {len(ids):,}, such as {examples}.")


def _mentions(value: Any, id: str) -> bool:
    return id in _texts(value)


def _texts(value: Any) -> Iterator[str]:
    return (leaf for leaf in _values(value) if isinstance(leaf, str))


def _decision_json(item: InboxItem, answer: Answer | None) -> JsonObject:
    given = answer and {"text": answer.text, "by": answer.by, "time": answer.time.isoformat()}
    return {"id": item.id, "kind": item.kind, "prompt": item.prompt, "answer": given}


def _effect_json(effect: EffectRecord) -> JsonObject:
    return {name: getattr(effect, name) for name in ("id", "kind", "capability", "path", "state")}
