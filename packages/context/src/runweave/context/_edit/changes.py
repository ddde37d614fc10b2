"""Collects the writes that a producer call plans, including questions for a person."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from runweave.core import Conflict, InvalidInput, digest
from runweave.core.extend import canonical_json
from runweave.effect import Answer

from .._errors import ArtifactNotFound, InvalidUse, WrongType
from .._log.graph import Graph, require_name
from .._log.records import Call
from .._log.state import QUESTION
from .._log.types import Value
from .patch import Create, Delete, Link, Operation, Operations, Patch, Ref, Unlink, Update, id_of


class PendingQuestion(BaseModel):
    """Something asked of a person, and in time their answer."""

    model_config = ConfigDict(defer_build=True)
    transient_fields: ClassVar[tuple[str, ...]] = ("resolved_at", "resolved_by")

    question: str
    kind: str = "general"
    notes: dict[str, Any] = {}
    answered: bool = False
    resolution: str | None = None
    resolved_at: datetime | None = None
    resolved_by: str | None = None

    @property
    def approved(self) -> bool:
        """Whether it has an answer that would grant an approval, such as `yes`."""
        return Answer(self.resolution or "", "", datetime.min).approved


class Put(NamedTuple):
    """A planned write of a whole value. `keep` counts it as output without writing it."""

    how: Literal["create", "once", "keep", "update"]
    id: str
    value: Value


@dataclass(frozen=True, slots=True)
class Handle:
    """An artifact that is planned and not yet committed."""

    id: str
    _changes: "Changes" = field(repr=False, compare=False)

    def link(self, relation: str, target: Ref) -> Self:
        """Plan a link from this artifact."""
        self._changes.link(self.id, relation, target)
        return self

    def unlink(self, relation: str | None = None, target: Ref | None = None) -> Self:
        """Plan to remove links from this artifact. None matches any."""
        self._changes.unlink(self.id, relation, target)
        return self


class Changes(Operations):
    """The writes that one call plans. Nobody sees them until they commit, together or not at all.

    A value is checked and copied when it is planned.
    """

    def __init__(
        self,
        graph: Graph,
        seed: str,
        *,
        factory: Callable[[str], str] | None = None,
        admit: Callable[[type[BaseModel]], None] | None = None,
        previous: Call | None = None,
        unused: bool = False,
    ) -> None:
        self._graph, self._seed, self._factory, self._admit = graph, seed, factory, admit
        self._previous, self._unused = previous, unused
        self._steps: list[Put | Update | Delete | Link | Unlink] = []
        self._kinds: dict[str, Value] = {}
        self._counts: dict[str, int] = {}
        self._named: list[str] = []
        self._closed = False

    def is_empty(self) -> bool:
        """Say whether nothing is planned."""
        return not self._steps

    def to_patch(self) -> Patch:
        """Give what is planned so far."""
        patch = Patch()
        for step in self._steps:
            if isinstance(step, Put):
                data = self._graph.types.decode(step.id, step.value)
                patch.add(Update(step.id, data) if step.how == "update" else Create(data, step.id))
            else:
                patch.add(copy.deepcopy(step))
        return patch

    def create(self, data: BaseModel, id: str | None = None) -> Handle:
        """Plan an artifact, or a new version of the one that has this id.

        Without an id it gets one that depends only on the producer, its trigger, the type, and how
        many of that type the call has made.
        """
        return self._put("create", data, id)

    def create_once(self, data: BaseModel, id: str) -> Handle | None:
        """Plan an artifact unless the id exists or is planned already, and then give None.

        Of two calls that race for it the first in commit order wins, and the other's links
        from it are dropped. A call that is computed again may issue its own earlier output.
        """
        own = self._previous is not None and self._previous in self._graph.state.issuers.get(id, ())
        if id in self._kinds:
            return None
        if not own and self._graph.state.live(id) is not None:
            self._graph.query("exists", id)
            return None
        return self._put("once", data, id)

    def create_once_from(
        self, source: Ref, data: BaseModel, prefix: str | None = None
    ) -> Handle | None:
        """Do `create_once` under `<prefix>:<source id>`; the prefix defaults to the class name."""
        return self.create_once(data, f"{prefix or type(data).__name__.lower()}:{id_of(source)}")

    def update(self, artifact: Ref, /, **fields: Any) -> Self:
        """Set only these fields. Several updates add up, and are validated together."""
        return self.add(Update(id_of(artifact), fields=fields))

    def ask(
        self,
        question: str,
        kind: str = "general",
        notes: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
    ) -> Handle:
        """Plan a question for a person. If it was asked before under its id, its answer stands."""
        asked = PendingQuestion(question=question, kind=kind, notes=dict(notes or {}))
        value = self._graph.types.encode(asked)
        id = self._generate(QUESTION) if id is None else id_of(id)
        old = self._graph.state.value(id)
        if old is not None and old.kind.name == QUESTION and _asks(old) == _asks(value):
            return self._plan(Put("keep", id, old))
        return self._plan(Put("create", id, value))

    def answer(self, question: Ref, text: str, *, by: str | None = None) -> Self:
        """Plan the answer to a question. Raises `Conflict` if it has another answer already."""
        id = id_of(question)
        if (value := self._kinds.get(id) or self._graph.state.value(id)) is None:
            raise ArtifactNotFound(id)
        fields = answer_fields(id, value, text, by)
        return self.update(id, **fields) if fields else self

    def add(self, operation: Operation) -> Self:
        """Plan any operation."""
        match operation:
            case Create(data, id):
                self._put("create", data, id)
            case Update(id, data, None):
                self._put("update", data, id)
            case Update(id, None, fields) if fields is not None:
                if value := self._kinds.get(id) or self._graph.state.value(id):
                    codec = self._graph.types.require(id, value.kind.name)
                    codec.require_fields(fields)
                    codec.require_shallow(dict(fields))
                self._append(Update(id, fields=copy.deepcopy(dict(fields))))
            case Link(source, relation, target):
                relation = require_name(relation, "A relation")
                self._append(Link(id_of(source), relation, id_of(target)))
            case Delete() | Unlink():
                self._append(operation)
            case _:
                raise WrongType(
                    "An operation is a Create, Delete, Link, Unlink, or an Update with either "
                    "`data` or `fields`."
                )
        return self

    def _append(self, step: Put | Update | Delete | Link | Unlink) -> None:
        if self._closed:
            raise InvalidUse("This call has ended. Plan its changes before its producer returns.")
        self._steps.append(step)

    def _plan(self, put: Put) -> Handle:
        self._append(put)
        self._kinds[put.id] = put.value
        return Handle(put.id, self)

    def _put(self, how: Literal["create", "once", "update"], data: Any, id: str | None) -> Handle:
        value = self._graph.types.encode(data)
        id = self._generate(value.kind.name) if id is None else id_of(id)
        old = self._graph.state.value(id) if how == "update" else None
        if self._admit is not None and (old is None or old.kind.name != value.kind.name):
            self._admit(type(data))
        return self._plan(Put(how, id, value))

    def _generate(self, name: str) -> str:
        while self._factory is None:
            count = self._counts[name] = self._counts.get(name, 0) + 1
            id = f"{name.lower()}:{digest([self._seed, name, count])[:16]}"
            # A merge can bring in the very id that a direct write would generate next.
            if not (self._unused and id in self._graph.state.versions):
                return id
        earlier = self._previous.named[len(self._named) :] if self._previous else ()
        id = earlier[0] if earlier else id_of(self._factory(name))
        if not earlier and (id in self._graph.state.versions or id in self._kinds):
            raise InvalidInput(f"The id factory gave {id!r} again. Make it give each id only once.")
        self._named.append(id)
        return id


def _asks(value: Value) -> str:
    plain = value.plain()
    return canonical_json([plain["question"], plain["kind"], plain["notes"]])


def answer_fields(id: str, value: Value, answer: str, by: str | None) -> dict[str, Any]:
    """Give the fields that record an answer, or none if it is recorded already."""
    if value.kind.name != QUESTION:
        raise InvalidInput(f"{id!r} is a {value.kind.name}, not a question. Check the id.")
    if not isinstance(answer, str):
        raise WrongType("An answer is text, such as 'yes' or 'no'.")
    if not (plain := value.plain())["answered"]:
        now = datetime.now(UTC)
        return {"answered": True, "resolution": answer, "resolved_at": now, "resolved_by": by}
    if plain["resolution"] != answer:
        raise Conflict(f"The question {id!r} has another answer, which stands. Ask a new one.")
    return {}
