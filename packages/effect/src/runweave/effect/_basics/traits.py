"""How the kinds of effect differ. Nothing else in this package tells one kind from another."""

from dataclasses import dataclass
from typing import Literal

from runweave.core import EffectClass
from runweave.core.extend import HARMLESS


@dataclass(slots=True, eq=False, repr=False)
class Traits:
    needs_grant: bool = False
    may_write: bool = True
    """Whether its effect class can make it a write."""
    may_wait: bool = False
    """Whether its handler is written to be entered again after `Waiting`."""
    fails_cleanly: bool = False
    """Whether any error of its handler means that nothing is in doubt."""
    retry_switch: Literal["retry_safe", "retry_models", "retry_steps"] = "retry_safe"
    """The switch of `Recovery` that allows another attempt after an interrupted one."""
    stops_others: bool = False
    """Whether its failure makes the workflow that called it cancel its other calls."""
    held_back: bool = False
    """Whether new work waits while an unclaimed call may be its own."""
    address: str | None = None
    """The word in the address of a call with no label, if that is not its capability's name."""


TRAITS = {
    "tool": Traits(needs_grant=True, held_back=True),
    "extension": Traits(needs_grant=True, held_back=True),
    "agent": Traits(needs_grant=True, may_wait=True),
    "step": Traits(may_wait=True, retry_switch="retry_steps", stops_others=True),
    "model": Traits(
        may_write=False, fails_cleanly=True, retry_switch="retry_models", address="model"
    ),
    # These are calls, but no effects: they have an address and no record.
    "child": Traits(held_back=True),
    "question": Traits(held_back=True, address="question"),
    "wait": Traits(may_write=False),
}


_NEVER_WRITE = frozenset(kind for kind, traits in TRAITS.items() if not traits.may_write)


def traits_of(kind: str) -> Traits:
    return TRAITS.get(kind) or TRAITS["extension"]


def is_write(kind: str, effect: EffectClass) -> bool:
    return effect not in HARMLESS and kind not in _NEVER_WRITE
