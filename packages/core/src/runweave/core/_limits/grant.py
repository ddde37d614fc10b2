"""Capabilities, and the grants that hold them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, field
from typing import Any, Literal, Protocol, TypeVar, get_args

from .._values.errors import CapabilityDenied, Escalation, InvalidInput
from .._values.frozen import frozen
from .._values.json import copy_json

F = TypeVar("F", bound=Callable[..., Any])

EffectClass = Literal[
    "pure", "read_only", "idempotent_write", "non_idempotent_write", "destructive", "unknown"
]
"""What using a capability does to the world, which decides whether it may be retried."""
Risk = Literal["low", "medium", "high", "critical"]
"""How much harm a capability can do. It is a label for people and policies."""
CapabilityKind = Literal["model", "tool", "agent", "resource", "prompt", "extension"]

HARMLESS: frozenset[EffectClass] = frozenset({"pure", "read_only"})
"""The effect classes that change nothing outside."""

_CHOICES = {
    "kind": get_args(CapabilityKind),
    "effect": get_args(EffectClass),
    "risk": get_args(Risk),
}


@frozen
class Capability:
    """Something that a run may be allowed to use.

    Authority goes by `id`, which defaults to `kind:name` and so is the same in every process.
    """

    name: str
    _: KW_ONLY
    kind: CapabilityKind = "tool"
    id: str = ""
    version: str = "1"
    effect: EffectClass = "unknown"
    risk: Risk = "low"
    input_schema: Mapping[str, Any] | None = field(default=None, hash=False, repr=False)
    output_schema: Mapping[str, Any] | None = field(default=None, hash=False, repr=False)
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise InvalidInput("A capability needs a name.")
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in choices:
                raise InvalidInput(
                    f"{self.name!r} has {option}={value!r}. Choose one of {', '.join(choices)}."
                )
        object.__setattr__(self, "id", self.id or f"{self.kind}:{self.name}")
        object.__setattr__(self, "metadata", copy_json(dict(self.metadata), "The metadata"))


class HasCapabilities(Protocol):
    """A tool, agent or workflow: anything that can say what it needs."""

    @property
    def capabilities(self) -> Iterable[Capability]: ...


Grantable = Capability | HasCapabilities
"""What a grant is made from: a capability, or a tool, agent or workflow that lists its own."""


class Grant:
    """An unchangeable set of capabilities, made from them or from the things that need them."""

    __slots__ = ("_held",)

    def __init__(self, items: Iterable[Grantable] = ()) -> None:
        self._held: dict[str, Capability] = {}
        for item in items:
            if not isinstance(item, Capability) and not hasattr(item, "capabilities"):
                raise InvalidInput(
                    f"A grant holds tools, agents and capabilities, not a {type(item).__name__}."
                )
            for capability in (item,) if isinstance(item, Capability) else item.capabilities:
                held = self._held.setdefault(capability.id, capability)
                if held is not capability and held != capability:
                    raise InvalidInput(
                        f"Two different capabilities have the id {capability.id!r}. "
                        "Rename one, or give it an id of its own."
                    )

    def __iter__(self) -> Iterator[Capability]:
        return iter(self._held.values())

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, capability: Capability) -> bool:
        held = self._held.get(capability.id)
        return held is capability or (
            held is not None
            and (held.version, held.effect) == (capability.version, capability.effect)
        )

    def __repr__(self) -> str:
        return f"Grant({list(self._held)})"

    def require(self, capability: Capability) -> None:
        """Raise `CapabilityDenied` unless the capability is held, at its version and class."""
        if capability not in self:
            raise CapabilityDenied(
                f"This run {self._lacks(capability)}. Add it to the grant of the run, or of the "
                "route or step that made the run.",
                metadata={"capability.id": capability.id},
            )

    def narrow(self, items: Iterable[Grantable]) -> "Grant":
        """Give the grant for a child, raising `Escalation` for anything that this one lacks."""
        if items is self:
            return self
        wanted = items if isinstance(items, Grant) else Grant(items)
        for capability in wanted:
            if capability not in self:
                raise Escalation(
                    f"A child cannot hold more than its parent, which {self._lacks(capability)}. "
                    "Add it to the parent's grant.",
                    metadata={"capability.id": capability.id},
                )
        return wanted

    def _lacks(self, wanted: Capability) -> str:
        if (held := self._held.get(wanted.id)) is None:
            return f"does not hold {wanted.id!r}"
        return (
            f"holds {wanted.id!r} as {held.effect} version {held.version}, "
            f"not as {wanted.effect} version {wanted.version}"
        )


def needs(*items: Grantable) -> Callable[[F], F]:
    """Declare the grant of a program's `main`: the tools, agents and workflows that it uses."""

    def declare(function: F) -> F:
        function.capabilities = Grant(items)  # type: ignore[attr-defined]
        return function

    return declare
