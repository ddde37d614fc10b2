"""Computes the result of planned writes, and finds conflicts, before anything is committed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from runweave.core.extend import canonical_json

from .._errors import ArtifactNotFound, WriteConflict
from .._log.graph import Graph
from .._log.records import Relation
from .._log.types import Types, Value
from .changes import Changes, Put
from .patch import Delete, Link, Unlink, Update


@dataclass(slots=True)
class Edit:
    """One writer's net change to one artifact."""

    value: Value | None = None
    """The whole value that it starts from, if it gave one."""
    fields: dict[str, Any] = field(default_factory=dict)
    creates: bool = False
    deletes: bool = False


@dataclass(slots=True)
class Outputs:
    """The artifacts and links that one call wrote."""

    created: dict[str, None] = field(default_factory=dict)
    touched: dict[str, None] = field(default_factory=dict)
    links: dict[Relation, bool] = field(default_factory=dict)
    lost: tuple[str, ...] = ()
    """The `create_once` ids that an earlier call created first."""


class Draft:
    """The writes of one commit, on top of the state and this generation's earlier drafts."""

    __slots__ = ("_edits", "_graph", "_round", "author", "links", "values", "writer")

    def __init__(
        self, graph: Graph, author: str, subject: str = "", round: "Pending | None" = None
    ):
        self.author = author
        self.writer = (author, subject)
        self.values: dict[str, Value | None] = {}
        self.links: dict[Relation, bool] = {}
        self._graph = graph
        self._round = round or Pending()
        self._edits: dict[str, Edit] = {}

    def take(self, changes: Changes) -> Outputs:
        issued = Outputs()
        for step in changes._steps:
            match step:
                case Put():
                    self._put(step, issued)
                case Update(id, _, fields):
                    self._existing(id).fields.update(fields or {})
                    issued.touched[id] = None
                case Delete(id):
                    self._edits[id] = Edit(deletes=True)
                    issued.created.pop(id, None)
                    issued.touched[id] = None
                case Link(source, relation, target):
                    link = Relation(source, relation, target)
                    self.links[link] = issued.links[link] = True
                case Unlink(source, relation, target):
                    for link in self._matching(source, relation, target):
                        self.links[link] = issued.links[link] = False
        for link in [k for k, on in issued.links.items() if on] if issued.lost else ():
            if link.source_id in issued.lost:
                del issued.links[link], self.links[link]
        return issued

    def _put(self, put: Put, issued: Outputs) -> None:
        how, id, value = put
        if how == "once" and (id in self._edits or self._round.values.get(id)):
            issued.lost += (id,)
            return
        if how == "update":
            edit = self._existing(id)
            edit.value, edit.fields = value, {}
        else:
            issued.created[id] = None
            if how != "keep":
                self._edits[id] = Edit(value, creates=True)
        issued.touched[id] = None

    def _existing(self, id: str) -> Edit:
        edit = self._edits.get(id)
        if edit.deletes if edit else self._graph.state.live(id) is None:
            raise ArtifactNotFound(id)
        return edit or self._edits.setdefault(id, Edit())

    def _matching(self, *pattern: str | None) -> list[Relation]:
        planned = [
            link
            for link in self.links
            if all(part in (None, own) for part, own in zip(pattern, link, strict=True))
        ]
        return self._graph.state.find_links(*pattern) + planned

    def resolve(self) -> None:
        """Validate the values and add them to the pending writes. On an error, add none."""
        claims = {}
        for id, edit in self._edits.items():
            base = self._graph.state.value(id)
            value = None if edit.deletes else self._amend(id, edit.value or base, edit.fields)
            claims[id] = claim = Claim(self.writer, edit, base, value)
            rivals = [c for c in self._round.claims.get(id, ()) if c.writer != self.writer]
            self.values[id] = self._combine(id, claim, rivals) if rivals else value
        for id, claim in claims.items():
            self._round.claims.setdefault(id, []).append(claim)
        self._round.values.update(self.values)
        self._edits.clear()

    def _amend(self, id: str, value: Value | None, fields: dict[str, Any]) -> Value | None:
        if value is None or not fields:
            return value
        codec = self._graph.types.require(id, value.kind.name)
        return codec.amend(codec.load(id, value), fields)

    def _combine(self, id: str, claim: "Claim", rivals: "list[Claim]") -> Value | None:
        types, so_far = self._graph.types, self._round.values[id]
        mine = claim.fields(types)
        for rival in rivals:
            theirs = rival.fields(types)
            if mine is None or theirs is None:
                if mine != theirs or not types.same(rival.value, claim.value):
                    deleted = claim.edit.deletes or rival.edit.deletes
                    raise conflict(id, rival.writer, self.writer, "deleted" if deleted else "whole")
            elif shared := mine & theirs:
                raise conflict(id, rival.writer, self.writer, "field", shared)
        if mine is None or claim.value is None:
            return claim.value
        data = types.decode(id, claim.value)
        try:
            return self._amend(id, so_far, {name: getattr(data, name) for name in mine})
        except ValueError as error:
            raise conflict(id, rivals[-1].writer, self.writer, "invalid") from error


@dataclass(slots=True)
class Claim:
    writer: tuple[str, str]
    edit: Edit
    base: Value | None
    value: Value | None

    def fields(self, types: Types) -> set[str] | None:
        """Give the fields that it sets, or None if it concerns the artifact as a whole."""
        if self.edit.creates or self.base is None or self.value is None:
            return None
        changed = changed_fields(types.current(self.base), self.value)
        return None if changed is None else changed | self.edit.fields.keys()


@dataclass(slots=True)
class Pending:
    """The uncommitted writes of one generation."""

    values: dict[str, Value | None] = field(default_factory=dict)
    claims: dict[str, list[Claim]] = field(default_factory=dict)

    def add_direct_write(self, id: str, old: Value | None, new: Value | None) -> None:
        """Add a write that the user made directly while the generation ran."""
        self.values[id] = new
        edit = Edit(new, creates=old is None, deletes=new is None)
        self.claims.setdefault(id, []).append(Claim(("user", ""), edit, old, new))


def changed_fields(old: Value, new: Value) -> set[str] | None:
    """Give the top-level fields that differ, or None if the two cannot be compared by field."""
    a, b = old.plain(), new.plain()
    if old.kind.name != new.kind.name or not (isinstance(a, dict) and isinstance(b, dict)):
        return None
    shared = {k for k in a.keys() & b.keys() if canonical_json(a[k]) != canonical_json(b[k])}
    return shared | (a.keys() ^ b.keys())


def conflict(
    id: str, first: tuple[str, str], second: tuple[str, str], how: str, fields: Iterable[str] = ()
) -> WriteConflict:
    what = {
        "deleted": f"disagree on whether {id!r} is deleted",
        "whole": f"both write the whole of {id!r}",
        "field": f"both set {', '.join(sorted(fields))} of {id!r}",
        "invalid": f"set fields of {id!r} that are not valid together",
    }[how]
    one, other = (f"{name!r} (for {on!r})" if on else repr(name) for name, on in (first, second))
    return WriteConflict(
        f"{one} and {other} {what} in one generation. Let one of them own it, or pass "
        '`on_conflict="retry"` to repeat the later one.',
        metadata={"context.artifact": id, "context.writers": [first[0], second[0]]},
    )
