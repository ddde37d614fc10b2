"""The built-in policies that have no hooks. The loop looks them up by type."""

from dataclasses import dataclass

from runweave.core.extend import frozen, require_count

from .policy import Policy


@dataclass(frozen=True)
class Excerpt(Policy):
    """Shows the model at most `characters` of each result. The full result is stored."""

    characters: int = 100_000

    def __post_init__(self) -> None:
        require_count("Excerpt", self.characters, 1)


@frozen
class AllowChanges:
    """A run policy that lets agents resume with another name, model or input, as a fork may."""


@frozen
class MaxDepth:
    """A run policy for how deep delegations may nest. Only the root's can be above 8."""

    limit: int = 8

    def __post_init__(self) -> None:
        require_count("MaxDepth", self.limit)
