"""`runweave diff`, and the comparison that the viewer shows too."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from runweave.context import BranchStore, Context, Relation, SessionStore
from runweave.core import JsonObject, NotFound, Store, get_execution
from runweave.core.extend import canonical_json

from .._stores import DEFAULT_STORE, open_store
from .._terminal._errors import CommandError
from .._terminal._output import inline, one_line, say, say_json
from ._shared._command import JsonFlag, StoreFlag, command

Fate = Literal["added", "removed", "changed"]

_SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}


@dataclass(frozen=True, slots=True)
class Difference:
    """What became of one artifact, or of one field, whose `id` is then its dotted name."""

    change: Fate
    id: str
    type: str
    old: Any
    new: Any

    def fields(self) -> Iterator["Difference"]:
        """Give the fields that differ."""
        return _fields("", self.old, self.new)


@dataclass(frozen=True, slots=True)
class Comparison:
    """What differs between two contexts."""

    artifacts: list[Difference]
    linked: list[Relation]
    unlinked: list[Relation]

    @classmethod
    def of(cls, old: Context, new: Context) -> Self:
        before, after = (
            {a.id: (a.type_name, a.raw) for a in c.list_artifacts()} for c in (old, new)
        )
        artifacts = []
        for id in before | after:
            was, now = before.get(id), after.get(id)
            if was is None or now is None or canonical_json(was) != canonical_json(now):
                change: Fate = "changed" if was and now else "removed" if was else "added"
                type = (now or before[id])[0]
                artifacts.append(Difference(change, id, type, was and was[1], now and now[1]))
        had, has = set(old.relations()), set(new.relations())
        return cls(artifacts, sorted(has - had), sorted(had - has))

    def to_json(self) -> JsonObject:
        return {
            "artifacts": [asdict(difference) for difference in self.artifacts],
            "linked": [link._asdict() for link in self.linked],
            "unlinked": [link._asdict() for link in self.unlinked],
        }


def _fields(name: str, old: Any, new: Any) -> Iterator[Difference]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if canonical_json(old) != canonical_json(new):
            yield Difference("changed", name or "value", "", old, new)
        return
    for key in old | new:
        inner = f"{name}.{key}" if name else key
        if key in old and key in new:
            yield from _fields(inner, old[key], new[key])
        else:
            change: Fate = "removed" if key in old else "added"
            yield Difference(change, inner, "", old.get(key), new.get(key))


async def contexts_of(store: Store, id: str) -> Mapping[str, Context]:
    """Give a run's contexts by name, or else the session with this id. Raises `NotFound`."""
    sessions = SessionStore(store)
    if found := await sessions.of_execution(id):
        return found
    if id in await sessions.list_sessions() and (context := await sessions.load_session(id)):
        return {id: context}
    if not await BranchStore(store).list_branches(id):
        try:
            await get_execution(store, id)
        except NotFound:
            raise NotFound(f"The store has no run or session {id!r}. Check the id.") from None
    return {}


def at_version(context: Context, version: int) -> Context:
    """Give a copy of a context as it stood. Raises `InvalidInput` if that version is not kept."""
    if version == context.version:
        return context
    past = context.clone()
    past.checkout(version)
    return past


@command("diff", example="runweave diff march 3 head\nrunweave diff plan head cheaper")
async def diff(
    id: str,
    old: str | None = None,
    new: str = "head",
    /,
    *,
    context: str | None = None,
    store: StoreFlag = DEFAULT_STORE,
    json: JsonFlag = False,
) -> None:
    """Compare two versions or branches of a context: its artifacts, field by field, and its links.

    Args:
        id: A run or a session.
        old: A version's number, head, BRANCH or BRANCH@VERSION. By default the last but one.
        new: The same.
        context: Which of a run's contexts, if it has several.
    """
    async with open_store(store) as opened:
        contexts = await contexts_of(opened, id)
        if old is None:
            old = str(max(_choose(contexts, id, context).version - 1, 0))
        sides = [await _side(opened, id, contexts, context, word) for word in (old, new)]
    comparison = Comparison.of(*sides)
    if json:
        say_json({"id": id, "old": old, "new": new} | comparison.to_json())
        return
    names = (
        f"version {word}" if word.isdecimal() else f"{word} (version {side.version})"
        for word, side in zip((old, new), sides, strict=True)
    )
    say(one_line(" -> ".join(names)), style="bold")
    for line, colour in list(_lines(comparison)) or [("No difference.", None)]:
        say(one_line(line), style=colour)


def _choose(contexts: Mapping[str, Context], id: str, name: str | None) -> Context:
    if not contexts:
        raise CommandError(f"{id!r} has no context of its own to compare.")
    if name is None and len(contexts) == 1:
        return next(iter(contexts.values()))
    if name is None or name not in contexts:
        raise CommandError(f"Choose a context of {id!r} with --context: {', '.join(contexts)}.")
    return contexts[name]


async def _side(
    store: Store, id: str, contexts: Mapping[str, Context], name: str | None, word: str
) -> Context:
    branch, _, version = word.rpartition("@")
    if version != "head" and not version.isdecimal():
        branch, version = word, "head"
    if not branch:
        context = _choose(contexts, id, name)
    elif branch in (branches := await BranchStore(store).list_branches(id)):
        context = await BranchStore(store).load_branch(id, branch) or Context()
    else:
        known = f"one of {', '.join(branches)}" if branches else "a branch, of which it has none"
        raise CommandError(f"{id!r} has no {word!r}. Give a version's number, head, or {known}.")
    return context if version == "head" else at_version(context, int(version))


def _lines(comparison: Comparison) -> Iterator[tuple[str, str | None]]:
    for each in comparison.artifacts:
        sign, colour = _SIGNS[each.change]
        yield f"{sign} {each.id} ({each.type})", colour
        whole = {"added": ({}, each.new), "removed": (each.old, {})}.get(each.change)
        for field in _fields("", *whole) if whole else each.fields():
            old, new = inline(field.old), inline(field.new)
            shown = {"added": new, "removed": old, "changed": f"{old} -> {new}"}[field.change]
            mark = "" if whole or field.change == "changed" else f" ({field.change})"
            yield f"    {field.id}: {shown}{mark}", None
    yield from ((f"- link {' '.join(link)}", "red") for link in comparison.unlinked)
    yield from ((f"+ link {' '.join(link)}", "green") for link in comparison.linked)
