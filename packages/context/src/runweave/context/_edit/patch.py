"""Writes as plain values: operations, patches of them, and commits."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, Self

from pydantic import BaseModel

from .._log.graph import require_name


class Identified(Protocol):
    @property
    def id(self) -> str: ...


Ref = str | Identified
"""An artifact, a handle, or an id."""


def id_of(ref: Ref) -> str:
    return require_name(ref if isinstance(ref, str) else getattr(ref, "id", None), "An artifact id")


@dataclass(frozen=True, slots=True)
class Create:
    """Make an artifact, or give one that has this id a new version."""

    data: Any
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Update:
    """Replace an artifact's whole value with `data`, or set only its `fields`."""

    id: str
    data: Any = None
    fields: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Delete:
    """Remove an artifact, if it exists."""

    id: str


@dataclass(frozen=True, slots=True)
class Link:
    """Add a link."""

    source_id: str
    relation: str
    target_id: str


@dataclass(frozen=True, slots=True)
class Unlink:
    """Remove the links from an artifact that match. None matches any."""

    source_id: str
    relation: str | None = None
    target_id: str | None = None


Operation = Create | Update | Delete | Link | Unlink


class Operations:
    """The chaining methods that patches and changes share."""

    def add(self, operation: Operation) -> Self:
        raise NotImplementedError

    def delete(self, artifact: Ref) -> Self:
        """Remove an artifact, if it exists."""
        return self.add(Delete(id_of(artifact)))

    def link(self, source: Ref, relation: str, target: Ref) -> Self:
        """Add a link."""
        return self.add(Link(id_of(source), relation, id_of(target)))

    def unlink(self, source: Ref, relation: str | None = None, target: Ref | None = None) -> Self:
        """Remove the links from `source` that match. None matches any."""
        return self.add(Unlink(id_of(source), relation, None if target is None else id_of(target)))


class Patch(Operations):
    """An ordered list of operations, built by chaining. It is checked when it is applied."""

    def __init__(self, operations: Iterable[Operation] | None = None) -> None:
        self.operations: list[Operation] = list(operations or ())

    def __iter__(self) -> Iterator[Operation]:
        return iter(self.operations)

    def __repr__(self) -> str:
        return f"Patch({self.operations})"

    def is_empty(self) -> bool:
        """Say whether it has no operations."""
        return not self.operations

    def add(self, operation: Operation) -> Self:
        """Append an operation."""
        self.operations.append(operation)
        return self

    def create(self, data: BaseModel, id: str | None = None) -> Self:
        """Make an artifact, or give one that has this id a new version."""
        return self.add(Create(data, id))

    def update(self, artifact: Ref, data: BaseModel) -> Self:
        """Replace an artifact's whole value."""
        return self.add(Update(id_of(artifact), data))

    def update_fields(self, artifact: Ref, /, **fields: Any) -> Self:
        """Set only some fields of an artifact."""
        return self.add(Update(id_of(artifact), fields=fields))

    def merge(self, *patches: "Patch | None") -> Self:
        """Append the operations of other patches, skipping None."""
        self.operations += [op for patch in patches if patch is not None for op in patch]
        return self


@dataclass(frozen=True, slots=True, kw_only=True)
class Commit:
    """Writes that were made together. Data of an unregistered type appears as plain JSON."""

    operations: list[Operation]
    author: str
    message: str
    id: str
    parent_id: str | None
    version: int
    timestamp: datetime
    reads: dict[str, int | None]
    """The versions that its calls read, by id. None stands for an id that they found absent."""
    writes: dict[str, int]
