"""Showing what waits for a person, and what they can type about it."""

from collections.abc import Iterator, Sequence
from itertools import islice

from runweave import ops
from runweave.core import InboxItem, JsonObject, Store
from runweave.effect import Inbox
from runweave.effect.extend import schema_in_words
from runweave.ops.extend import is_harmless

from ._output import command_line, inline, one_line, outline, plain

BRIEF = 12
"""How many lines of an item's details are shown until the person asks for all."""
_WIDE = 400

_KINDS = {"approval": "Approval", "question": "Question", "in_doubt": "In doubt"}


def headline(item: InboxItem) -> str:
    """Give an item's kind and prompt. Later lines are marked, so they cannot imitate ours."""
    kind = "Interrupted" if is_harmless(item) else _KINDS[item.kind]
    return f"{kind}: " + plain(item.prompt).replace("\n", "\n  | ")


def is_digest(kind: str, input: object) -> bool:
    """Say whether an effect's stored input is only a hash, and not worth showing."""
    return kind in ("model", "step") and isinstance(input, str)


def details_to_review(item: InboxItem) -> object:
    """Give what a person must see to reply: a call's arguments, or else all the details."""
    facts = item.details
    if item.kind == "in_doubt":
        return None if is_digest(facts["kind"], facts["input"]) else facts["input"]
    sides = {side: facts.get(side) for side in ("was", "now")}
    if item.subject == "changed_call" and all(isinstance(call, dict) for call in sides.values()):
        return {
            side: {part: fact for part, fact in facts[side].items() if fact and part != "path"}
            for side in sides
        }
    return facts["input"] if facts.keys() == {"capability", "version", "input"} else facts


def details(item: InboxItem, *, rest: str | None = None) -> list[str]:
    """Give an item's details in full, or cut short with `rest` saying how to see them all."""
    value = details_to_review(item)
    lines = [f"  {line}" for line in outline(value)] if value not in (None, {}) else []
    shown = [line if len(line) <= _WIDE else f"{line[:_WIDE]}..." for line in islice(lines, BRIEF)]
    if rest is None or shown == lines:
        return lines
    more = f"{len(lines) - BRIEF:,} more lines" if len(lines) > BRIEF else "cut short"
    return [*shown, f"  ({more}; {rest})"]


def needs_result(schema: JsonObject | None) -> bool:
    """Say whether an effect's result has a type that excludes None."""
    if not schema:
        return False
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return all(isinstance(each, dict) and needs_result(each) for each in options)
    if "enum" in schema or "const" in schema:
        return None not in schema.get("enum", [schema.get("const")])
    if "type" in schema:
        return "null" not in schema["type"]
    return "$ref" in schema


async def results_needed(store: Store, items: Sequence[InboxItem]) -> dict[str, str]:
    """By their ids, say in words what result the doubts need that cannot do without one."""
    doubts = (item.id for item in items if sort_of(item) == "in_doubt")
    schemas = {id: await Inbox(store).schema(id) for id in doubts}
    return {id: schema_in_words(schema) for id, schema in schemas.items() if needs_result(schema)}


def describe(
    item: InboxItem, store: str, results: dict[str, str], *, full: bool = False
) -> Iterator[str]:
    """Give an item's details, and the exact commands that deal with it. See `results_needed`."""
    rest = None if full else f"see all with: {command_line('inbox', item.id, store=store)}"
    yield from details(item, rest=rest)
    yield f"  (at {one_line(item.address)})"
    if item.expires is not None:
        yield f"  (refused if there is no answer by {item.expires.isoformat(' ', 'seconds')})"
    for purpose, verb, word in _CHOICES[sort_of(item)]:
        words = [word]
        if word == "--completed" and item.id in results:
            purpose += f", with its result ({one_line(results[item.id])})"
            words += ["--output", "RESULT"]
        yield f"{purpose}:"
        yield f"  {command_line(verb, item.id, *words, store=store)}"


def lead_up(briefing: "ops.Briefing") -> Iterator[str]:
    """Give what the run was asked, and what it has said and done, as the viewer's card does."""
    for label, said in (("Was asked", briefing.asked), ("The agent said", briefing.said)):
        if said is not None:
            yield f"{label}: {inline(said)}"
    for effect in briefing.done:
        name = one_line(effect.capability.split(":", 1)[-1])
        input = "" if is_digest(effect.kind, effect.input) else f" {inline(effect.input)[:_WIDE]}"
        yield f"Already done: {name}{input} ({effect.state})"


def sort_of(item: InboxItem) -> str:
    """Name the choices that an item offers: its kind, `changed_call` or `interrupted`."""
    if item.kind == "question" and item.subject == "changed_call":
        return "changed_call"
    return "interrupted" if is_harmless(item) else item.kind


_CHOICES = {
    "interrupted": [
        ("To try it again", "resolve", "--not-executed"),
        ("To give it up", "resolve", "--failed"),
    ],
    "approval": [("To approve", "answer", "yes"), ("To refuse", "answer", "no")],
    "question": [("To answer", "answer", "YOUR ANSWER")],
    "changed_call": [
        ("If it is the same work, and must not be done again", "answer", "same"),
        ("If it is other work, and should be done too", "answer", "new"),
    ],
    "in_doubt": [
        ("If it happened", "resolve", "--completed"),
        ("If it did not, and should be tried again", "resolve", "--not-executed"),
        ("If it failed, and should not be", "resolve", "--failed"),
    ],
}
