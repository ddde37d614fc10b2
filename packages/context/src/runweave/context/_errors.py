"""What a context raises, split by what the caller does next.

RunweaveError
├── ArtifactNotFound        check the id
├── TypeNotFound            register the type
├── InvalidUse              fix the program
│   └── UnkeyedWrite        keep the context in a session, or give the tool a key
├── Conflict
│   ├── WriteConflict       separate the reactors, or let the runtime retry
│   ├── MergeConflict       pass resolutions
│   └── SessionConflict     open the session again
└── InvalidPayload
    └── SchemaMismatch      give the type a migration
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from runweave.core import Conflict, InvalidInput, InvalidPayload, RunweaveError
from runweave.core.extend import Fact


class ArtifactNotFound(RunweaveError, KeyError):
    """The context holds no artifact with that id."""

    kind = "not_found"

    def __init__(self, id: str) -> None:
        super().__init__(f"The context has no artifact {id!r}. Check the id, or create it first.")


class TypeNotFound(RunweaveError, LookupError):
    """A stored artifact is of a type that this program has not registered."""

    kind = "type_not_found"


class ResourceNotFound(RunweaveError, LookupError):
    """No resource is registered under a key that was required."""

    kind = "not_found"


class SchemaMismatch(InvalidPayload):
    """Stored data no longer fits its model."""


class WrongType(InvalidInput, TypeError):
    """An argument is of the wrong type, and nothing was done."""


class InvalidUse(RunweaveError, RuntimeError):
    """Something was called where it cannot be, such as a turn inside a turn."""

    kind = "invalid_use"


class UnkeyedWrite(InvalidUse):
    """A write has no key, in a call that replaces one whose effects this run cannot see."""


class WriteConflict(Conflict):
    """Two writers changed the same thing in one generation."""

    artifact_id = Fact[str]("context.artifact")
    writers = Fact[list[str]]("context.writers")


class SessionConflict(Conflict):
    """Someone else has advanced the session, or is using it, and nothing was written."""

    writers = Fact[list[str] | None]("context.writers")
    """The process that wrote last, if one has, and then this one."""


@dataclass(frozen=True, slots=True)
class Divergence:
    """Where a merge cannot decide. With no `field` the values are whole, and None is absence."""

    id: str
    field: str | None
    base: Any
    ours: Any
    theirs: Any


class MergeConflict(Conflict):
    """Both sides changed the same thing differently, and the merge changed nothing."""

    conflicts: tuple[Divergence, ...] = ()

    def __init__(self, conflicts: Iterable[Divergence]) -> None:
        self.conflicts = tuple(conflicts)
        named = [repr(c.id) + (f" ({c.field})" if c.field else "") for c in self.conflicts[:5]]
        more = f" and {len(self.conflicts) - 5} more" if len(self.conflicts) > 5 else ""
        super().__init__(
            f"Both sides changed {', '.join(named)}{more}. Settle each with "
            "`resolutions={id: data}`."
        )
