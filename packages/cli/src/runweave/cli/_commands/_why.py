"""`runweave why`: the chain behind an artifact, with its effects and decisions."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any

from runweave.context import AuditReport, Context, ProvenanceEntry, SessionStore, build_report
from runweave.core import InboxItem, JsonObject, Store, get_execution
from runweave.core.extend import segment
from runweave.effect import Answer, EffectRecord, Inbox, list_effects

from .._stores import DEFAULT_STORE, open_store
from .._terminal._errors import CommandError
from .._terminal._output import inline, one_line, say, say_json
from ._shared._command import JsonFlag, StoreFlag, command

_LINES = 200
_WIDE = 300


@command("why", example="runweave why march over_limit:5c1e07a2b9d04f36-1")
async def why(
    run_id: str, artifact_id: str, /, *, store: StoreFlag = DEFAULT_STORE, json: JsonFlag = False
) -> None:
    """Show the chain from a result back to its file, line, rule, model call and approver.

    Args:
        run_id: The id that `runweave run` printed.
        artifact_id: The id of an artifact in that run's context.
    """
    async with open_store(store) as opened:
        chain = await Chain.read(opened, run_id, artifact_id)
    if json:
        say_json(chain.to_json())
        return
    lines = chain.lines()
    for line in islice(lines, _LINES):
        say(line if len(line) <= _WIDE else f"{line[:_WIDE]}...")
    if rest := sum(1 for _ in lines):
        say(f"({rest:,} more lines; --json gives all)")
    say(f"\nContext hash: {chain.report.context_sha256}")


@dataclass(frozen=True, slots=True)
class Chain:
    """An audit report, joined with its execution's effects and inbox."""

    report: AuditReport
    effects: Mapping[str, EffectRecord]
    asked: list[tuple[InboxItem, Answer | None]]

    @classmethod
    async def read(cls, store: Store, run_id: str, artifact_id: str) -> "Chain":
        await get_execution(store, run_id)
        context = _holder(await SessionStore(store).of_execution(run_id), run_id, artifact_id)
        return await cls.of(store, run_id, context, artifact_id)

    @classmethod
    async def of(cls, store: Store, run_id: str, context: Context, artifact_id: str) -> "Chain":
        inbox = Inbox(store)
        waiting = [(item, None) for item in await inbox.items(run_id) if item.kind != "in_doubt"]
        return cls(
            build_report(context, artifact_id, session_id=run_id),
            {effect.id: effect for effect in await list_effects(store, run_id)},
            [*await inbox.answers(run_id), *waiting],
        )

    def effects_of(self, entry: ProvenanceEntry) -> list[EffectRecord]:
        """Give the effects of the call that made it, and for the answer, writes that name it."""
        found = {id: self.effects[id] for id in entry.effects if id in self.effects}
        if entry is self.report.answer:
            tools = (e for e in self.effects.values() if e.kind == "tool")
            found |= {e.id: e for e in tools if _names([e.key, e.input], entry.id)}
        return list(found.values())

    def asked_about(self, entry: ProvenanceEntry) -> list[tuple[InboxItem, Answer | None]]:
        """Give what the call that made it asked of a person, and for the answer, what names it."""
        below = f"{segment(self.report.session_id)}/{entry.call}/"
        return [
            (item, answer)
            for item, answer in self.asked
            if (entry.call and item.address.startswith(below))
            or (entry is self.report.answer and _names(item.details, entry.id))
        ]

    def to_json(self) -> JsonObject:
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

    def lines(self) -> Iterator[str]:
        """Give the chain as a tree. Each artifact stands once, as near the top as it can."""
        below = self.tree()
        stack = [("", self.report.answer, 0)]
        while stack:
            relation, entry, depth = stack.pop()
            indent = "    " * min(depth, 12)
            stale = ", stale" if entry.stale else ""
            yield indent + one_line(f"{relation} {entry.id} ({entry.type}{stale})".lstrip())
            yield from (f"{indent}  {one_line(fact)}" for fact in self._facts(entry))
            stack += [(*branch, depth + 1) for branch in reversed(below.get(entry.id, []))]

    def tree(self) -> dict[str, list[tuple[str, ProvenanceEntry]]]:
        """Give, by id, what stands directly below each artifact, and by what relation."""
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

    def _facts(self, entry: ProvenanceEntry) -> Iterator[str]:
        if isinstance(entry.data, dict):
            yield from (f"{k}: {inline(v)}" for k, v in entry.data.items() if v is not None)
        else:
            yield "That version is no longer kept." if entry.sha256 is None else inline(entry.data)
        if entry.locator:
            yield f"> from {entry.locator}"
        if entry.call or entry.human_answer is not None:
            yield f"> {'made' if entry.human_answer is None else 'answered'} by {entry.author}"
        for item, answer in self.asked_about(entry):
            yield f"> {_decision(item, answer)}: {item.prompt}"
        for effect in self.effects_of(entry):
            call = f"{effect.kind} call {effect.capability.removeprefix(f'{effect.kind}:')}"
            yield f"> {call}, {effect.state}, as effect {effect.id}. {effect.note or ''}".strip()


def _holder(contexts: Mapping[str, Context], run_id: str, artifact_id: str) -> Context:
    for context in reversed(list(contexts.values())):
        if context.get(artifact_id) is not None:
            return context
    ids = [artifact.id for context in contexts.values() for artifact in context.list_artifacts()]
    if not ids:
        raise CommandError(f"{run_id!r} has no artifacts: only a run with a context keeps them.")
    near = [id for id in ids if artifact_id in id][:3] or get_close_matches(
        artifact_id, ids[-2000:]
    )
    raise CommandError(
        f"{run_id!r} has no artifact {artifact_id!r} now. It has {len(ids):,}, such as "
        f"{', '.join(map(one_line, near or ids[-3:]))}."
    )


def _names(value: Any, id: str) -> bool:
    if isinstance(value, dict | list):
        return any(_names(v, id) for v in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value == id


def _decision(item: InboxItem, answer: Answer | None) -> str:
    if answer is None:
        return f"waiting as {item.id}"
    verb = "approved" if answer.approved else "refused"
    verb = verb if item.kind == "approval" else f"answered {answer.text!r}"
    return f"{verb} by {answer.by} at {answer.time:%Y-%m-%d %H:%M:%S} UTC"


def _decision_json(item: InboxItem, answer: Answer | None) -> JsonObject:
    given = answer and {"text": answer.text, "by": answer.by, "time": answer.time.isoformat()}
    return {"id": item.id, "kind": item.kind, "prompt": item.prompt, "answer": given}


def _effect_json(effect: EffectRecord) -> JsonObject:
    return {name: getattr(effect, name) for name in ("id", "kind", "capability", "path", "state")}
