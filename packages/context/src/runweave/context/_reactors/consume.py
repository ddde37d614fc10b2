"""Trigger rules: which events wake a reactor, and which artifacts are its inputs."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from runweave.core import InvalidInput
from runweave.core.extend import segment

from .._context.artifact import Artifact
from .._context.context import Context, graph_of
from .._log.records import ArtifactEvent, EventType
from .._log.tracking import reads_of, separate_reads
from .._log.types import codec_of

Condition = Callable[[Artifact[Any]], bool]
Model = type[BaseModel]

KEY = "~key="
_WRITTEN = (EventType.ARTIFACT_CREATED, EventType.ARTIFACT_UPDATED)


def keyed(key: Hashable) -> str:
    """Encode a correlation key as a call subject."""
    return KEY + segment(repr(key))


def artifact_of(event: ArtifactEvent, context: Context) -> Artifact[Any] | None:
    """Return an event's artifact, or its last version if it was deleted."""
    graph = graph_of(context)
    last = graph.state.versions.get(event.artifact_id)
    if last is not None and event.type is EventType.ARTIFACT_DELETED:
        return Artifact(last.at(event.version) or last, graph.types)
    return Artifact(last, graph.types, context) if last is not None else None


def concerns(event: ArtifactEvent, models: Model | tuple[Model, ...]) -> bool:
    return isinstance(event.artifact_type, type) and issubclass(event.artifact_type, models)


@dataclass(frozen=True)
class Trigger:
    """Matches one type of event, for a model and its subclasses or for any artifact."""

    event_type: EventType
    artifact_type: Model | None = None
    _: KW_ONLY
    condition: Condition | None = None
    """Is given the artifact; on a deletion, as it last was."""
    context_condition: Callable[[Context], bool] | None = None
    debounce: bool = False
    """Whether a generation's matching events cause one call and not one each."""

    def matches(self, event: ArtifactEvent, context: Context) -> bool:
        """Say whether the event wakes the reactor."""
        return (
            event.type == self.event_type
            and self._accepts(event, context)
            and (self.context_condition is None or bool(self.context_condition(context)))
        )

    def _accepts(self, event: ArtifactEvent, context: Context) -> bool:
        if self.artifact_type is not None and not concerns(event, self.artifact_type):
            return False
        if self.condition is None:
            return True
        return (artifact := artifact_of(event, context)) is not None and self.condition(artifact)


@dataclass(frozen=True, kw_only=True)
class KeyedTrigger(Trigger):
    consume: "CorrelatedConsume"

    def key(self, event: ArtifactEvent, context: Context) -> Hashable:
        artifact = artifact_of(event, context)
        return None if artifact is None else self.consume.key(artifact)

    def _accepts(self, event: ArtifactEvent, context: Context) -> bool:
        typed = super()._accepts(event, context)
        return typed and self.key(event, context) in self.consume._complete(context)


class Consume:
    """A type that a reactor takes as input, and by default wakes on when created or updated.

    Each setting is an argument or a class attribute. With `wakes=False` it only supplies inputs.
    """

    artifact_type: Model
    condition: Condition | None = None
    event_types: Iterable[EventType] = _WRITTEN
    wakes: bool = True
    debounce: bool = False

    def __init__(
        self,
        artifact_type: Model | None = None,
        condition: Condition | None = None,
        event_types: Iterable[EventType] | None = None,
        wakes: bool | None = None,
        debounce: bool | None = None,
    ) -> None:
        if (model := artifact_type or getattr(self, "artifact_type", None)) is None:
            raise InvalidInput("A Consume needs a model: `Consume(Model)`, or set `artifact_type`.")
        self.artifact_type = codec_of(model).model
        self.condition = condition or method_or_function(self, "condition")
        chosen = self.event_types if event_types is None else event_types
        self.event_types = tuple(map(EventType, [chosen] if isinstance(chosen, str) else chosen))
        self.wakes = self.wakes if wakes is None else wakes
        self.debounce = self.debounce if debounce is None else debounce
        if self.debounce and not self.wakes:
            raise InvalidInput("A Consume that never wakes has nothing to debounce. Drop one.")

    @classmethod
    def by_field(cls, artifact_type: Model, field: str, value: Any, **options: Any) -> Self:
        """Consume the artifacts whose `field` equals `value`; `options` are the other settings."""
        if field not in codec_of(artifact_type).model.model_fields:
            raise InvalidInput(f"{artifact_type.__name__} has no field {field!r}. Check the name.")
        return cls(artifact_type, lambda a: bool(getattr(a.data, field) == value), **options)

    @classmethod
    def by_status(cls, artifact_type: Model, status: Any, **options: Any) -> Self:
        """Consume the artifacts whose `status` field equals `status`."""
        return cls.by_field(artifact_type, "status", status, **options)

    @property
    def _models(self) -> tuple[Model, ...]:
        return (self.artifact_type,)

    def collect(self, context: Context) -> list[Artifact[Any]]:
        """Give the artifacts that pass the condition, in creation order."""
        return list(context.view(self.artifact_type, condition=self.condition))

    def to_triggers(self) -> list[Trigger]:
        """Give one trigger for each event type, or none if it never wakes."""
        return [
            Trigger(type, self.artifact_type, condition=self.condition, debounce=self.debounce)
            for type in (self.event_types if self.wakes else ())
        ]


def method_or_function(owner: object, name: str) -> Any:
    """Give a one-argument class attribute, whether or not it was written to take `self`."""
    found = getattr(owner, name)
    function = getattr(found, "__func__", None)
    return function if function is not None and function.__code__.co_argcount == 1 else found


class CorrelatedConsume(Consume):
    """Groups artifacts by `key`, a function of the artifact or the name of a field.

    It supplies the required artifacts of each key that has every required type and no forbidden
    one, and wakes once per generation for each such key. That call sees the key as `call.key`, and
    is given and depends on only that key's artifacts.
    Conditions are by type, and an artifact that fails its own does not count.
    """

    def __init__(
        self,
        *,
        key: Callable[[Artifact[Any]], Hashable] | str,
        require: Iterable[Model],
        forbid: Iterable[Model] = (),
        require_conditions: Mapping[Model, Condition] | None = None,
        forbid_conditions: Mapping[Model, Condition] | None = None,
    ) -> None:
        self.require, self.forbid = tuple(require), tuple(forbid)
        if not self.require:
            raise InvalidInput("A correlated consume needs at least one type in `require`.")
        super().__init__(self.require[0])
        self.key: Callable[[Artifact[Any]], Hashable] = (
            (lambda artifact: getattr(artifact.data, key)) if isinstance(key, str) else key
        )
        self._required = dict(require_conditions or {})
        self._forbidden = dict(forbid_conditions or {})
        self._known = WeakKeyDictionary[Context, tuple[str | None, dict[Hashable, list[str]]]]()

    @property
    def _models(self) -> tuple[Model, ...]:
        return (*self.require, *self.forbid)

    def _complete(self, context: Context) -> dict[Hashable, list[str]]:
        if (known := self._known.get(context)) is None or known[0] != context.head_id:
            groups = self._groups(context)
            known = context.head_id, {key: [a.id for a in group] for key, group in groups.items()}
            self._known[context] = known
        return known[1]

    def _groups(self, context: Context) -> dict[Hashable, list[Artifact[Any]]]:
        def by_key(model: Model, test: Condition | None) -> dict[Hashable, list[Artifact[Any]]]:
            groups: dict[Hashable, list[Artifact[Any]]] = {}
            for artifact in context.view(model, condition=test):
                groups.setdefault(self.key(artifact), []).append(artifact)
            return groups

        required = [by_key(model, self._required.get(model)) for model in self.require]
        blocked = {key for m in self.forbid for key in by_key(m, self._forbidden.get(m))}
        return {
            key: [artifact for groups in required for artifact in groups[key]]
            for key in required[0]
            if key is not None and key not in blocked and all(key in g for g in required)
        }

    def collect(self, context: Context) -> list[Artifact[Any]]:
        graph = graph_of(context)
        reads = reads_of(graph)
        if reads is None or reads.group is None or self not in reads.group.consumes:
            return [artifact for group in self._groups(context).values() for artifact in group]
        self._depend(context, reads.group.reactor, reads.group.key)
        with separate_reads(graph):
            ids = self._complete(context).get(reads.group.key, [])
        return [Artifact(graph.state.versions[id], graph.types, context) for id in ids]

    def _depend(self, context: Context, reactor: str, key: Hashable) -> None:
        graph = graph_of(context)
        for model in self._models:
            for subject in (keyed(key), None):
                graph.query("key", graph.types.query_name(model), reactor, subject)

    def to_triggers(self) -> list[Trigger]:
        unblocking = (EventType.ARTIFACT_UPDATED, EventType.ARTIFACT_DELETED)
        pairs = [(type, model) for model in self.require for type in _WRITTEN]
        pairs += [(type, model) for model in self.forbid for type in unblocking]
        return [KeyedTrigger(type, model, consume=self) for type, model in pairs]


class JoinConsume(CorrelatedConsume):
    """Wakes for each key that has an artifact of every one of two or more types."""

    def __init__(
        self,
        *models: Model,
        key: Callable[[Artifact[Any]], Hashable] | str,
        conditions: Mapping[Model, Condition] | None = None,
    ) -> None:
        if len(models) < 2:
            raise InvalidInput("A join needs two or more types. For one, use `Consume`.")
        super().__init__(key=key, require=models, require_conditions=conditions)


class AbsentConsume(CorrelatedConsume):
    """Wakes for each key that has an artifact of one type and none of the type `absent`."""

    def __init__(
        self, present: Model, absent: Model, *, key: Callable[[Artifact[Any]], Hashable] | str
    ) -> None:
        super().__init__(key=key, require=[present], forbid=[absent])
