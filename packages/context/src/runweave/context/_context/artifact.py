"""Artifacts as users see them. Each follows its context, and has its own copy of the data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, Protocol, TypeVar, cast

from pydantic import BaseModel

from runweave.core import InvalidInput, JsonObject
from runweave.core.extend import canonical_json, parsing, require_format

from .._edit.history import Change, Diff
from .._errors import InvalidUse
from .._log.format import FORMAT, dump_lineage, load_lineage
from .._log.graph import Graph
from .._log.records import Version
from .._log.types import Types

T_co = TypeVar("T_co", bound=BaseModel, covariant=True)


class Owner(Protocol):
    """What an artifact needs of its context."""

    _graph: Graph

    def update(self, id: str, data: Any) -> "Artifact[Any]": ...


class Artifact(Generic[T_co]):
    """One typed, versioned value. It shows the latest version, or the last if it was deleted.

    Inside a producer, looking at anything but its id and type counts as reading it.
    """

    __slots__ = ("_context", "_data", "_parsed", "_types", "_version", "id")

    def __init__(self, version: Version, types: Types, context: Owner | None = None) -> None:
        self.id = version.id
        self._version = version
        self._types = types
        self._context = context
        self._parsed: Version | None = None
        self._data: Any = None

    def _peek(self) -> Version:
        if self._context is not None:
            self._version = self._context._graph.state.live(self.id) or self._version
        return self._version

    def _read(self) -> Version:
        if self._context is not None:
            self._version = self._context._graph.read(self.id) or self._version
        return self._version

    @property
    def data(self) -> T_co:
        """This object's own copy of the value; changing it changes nothing in the context.

        Raises `TypeNotFound` or `SchemaMismatch` if today's models cannot hold it.
        """
        if (version := self._read()) is not self._parsed:
            self._data, self._parsed = self._types.decode(self.id, version.last), version
        return cast(T_co, self._data)

    @property
    def raw(self) -> Any:
        """The value as it is stored, in plain JSON, which needs no model."""
        return self._read().last.plain()

    @property
    def type_name(self) -> str:
        """The name under which its type is stored."""
        return self._peek().last.kind.name

    @property
    def data_type(self) -> type[T_co]:
        """Its model. Raises `TypeNotFound` if that is not registered."""
        return cast(type[T_co], self._types.require(self.id, self.type_name).model)

    def is_a(self, models: type[BaseModel] | tuple[type[BaseModel], ...]) -> bool:
        """Say whether it is of a model or a subclass, without reading it."""
        return self._types.is_a(self.type_name, models)

    @property
    def version(self) -> int:
        """The number of values before this one."""
        return self._read().number

    @property
    def author(self) -> str:
        """Who wrote this version: a reactor's name, or `user`."""
        return self._read().author

    @property
    def created_at(self) -> datetime:
        """When its first version was committed, in UTC."""
        return datetime.fromtimestamp(self._peek().born.time, UTC)

    @property
    def updated_at(self) -> datetime:
        """When its current version was committed, in UTC."""
        return datetime.fromtimestamp(self._read().stamp.time, UTC)

    @property
    def created_by_commit(self) -> str:
        """The id of the commit that created it."""
        return self._peek().born.id

    @property
    def history(self) -> list[T_co]:
        """Copies of the earlier values that are kept, oldest first."""
        return self.get_all_versions()[:-1]

    def get_all_versions(self) -> list[T_co]:
        """Give copies of all kept values, oldest first, ending with the current one."""
        return [self._types.decode(self.id, v.value) for v in self._read().lineage() if v.value]

    def update(self, data: BaseModel) -> "Artifact[Any]":
        """Replace the value, as `Context.update` does."""
        if self._context is None:
            raise InvalidUse(f"The artifact {self.id!r} is in no context, so it cannot be updated.")
        return self._context.update(self.id, data)

    def diff(self, old: int, new: int) -> Diff:
        """Compare two versions by field. Raises `InvalidInput` if reversed or not kept."""
        first, second = self._read().at(old), self._read().at(new)
        if old > new or first is None or second is None:
            raise InvalidInput(
                f"The artifact {self.id!r} has no versions {old} to {new}. Give two that are "
                f"kept, the older first; the latest is {self.version}."
            )
        diff = Diff({}, {}, {})
        before, after = (self._types.current(v.last).plain() for v in (first, second))
        _compare(before, after, "", diff)
        return diff

    def to_dict(self) -> JsonObject:
        """Give all its versions as JSON."""
        return {"v": FORMAT, "versions": dump_lineage(self._read())}

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Artifact[Any]":
        """Read what `to_dict` gave, as an artifact that is in no context."""
        with parsing("The stored artifact"):
            require_format(dict(data), "The artifact")
            return Artifact(load_lineage(data["versions"]), Types())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Artifact) and self._identity() == other._identity()

    def _identity(self) -> tuple[Any, ...]:
        version = self._peek()
        return self.id, version.number, version.last

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Artifact {self.id!r} {self.type_name} v{self._peek().number}>"


def _compare(old: Any, new: Any, path: str, diff: Diff) -> None:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if canonical_json(old) != canonical_json(new):
            diff.changed[path] = Change(old, new)
        return
    for key in old | new:
        name = f"{path}.{key}" if path else key
        if key not in old:
            diff.added[name] = new[key]
        elif key not in new:
            diff.removed[name] = old[key]
        else:
            _compare(old[key], new[key], name, diff)


@dataclass(frozen=True, slots=True)
class View(Generic[T_co]):
    """A selection of artifacts, ready to put in a prompt."""

    artifacts: Sequence[Artifact[T_co]]

    def __iter__(self) -> Iterator[Artifact[T_co]]:
        return iter(self.artifacts)

    def __len__(self) -> int:
        return len(self.artifacts)

    def render(self, max_chars: int | None = None) -> str:
        """Give one line for each artifact. Text that is cut to `max_chars` ends with `[cut]`."""
        text = "\n".join(
            f"[{a.type_name} {a.id}] {a._read().last.text.decode()}" for a in self.artifacts
        )
        if max_chars is None or len(text) <= max_chars:
            return text
        mark = " [cut]" if max_chars >= 6 else "…"[: max(max_chars, 0)]
        return text[: max(max_chars - len(mark), 0)] + mark

    @property
    def tokens_estimate(self) -> int:
        """Roughly how many tokens `render()` takes."""
        return estimate_tokens(self.render())


def estimate_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // 4)
