"""What an evaluation was asked to do: all that its trials depend on."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

from runweave.core import InvalidInput, JsonObject

from .._inputs.validation import require_count, require_name, require_positive, require_share

MAX_SAMPLES = 1_000_000


@dataclass(frozen=True, slots=True)
class DatasetIdentity:
    """Which dataset was used. `cases` counts all that the tags select, even in a shard."""

    name: str
    version: str
    digest: str
    cases: int


@dataclass(frozen=True, slots=True)
class ScorerSettings:
    """A `Scorer` without its function."""

    name: str
    threshold: float
    settings: JsonObject


@dataclass(frozen=True, slots=True)
class Shard:
    """One of `count` parts of a dataset, numbered from 0. `case_id in shard` tells its cases."""

    index: int
    count: int

    def __post_init__(self) -> None:
        require_count(self.count, "The shard count", 1)
        require_count(self.index, "The shard index")
        if self.index >= self.count:
            raise InvalidInput(f"The shard index must be from 0 to {self.count - 1}.")

    def __contains__(self, case_id: str) -> bool:
        return _hash(case_id, 8) % self.count == self.index


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """The settings of a report."""

    dataset: DatasetIdentity
    candidate_version: str
    command: str | None
    """A digest of a `Command` and its output limit; the words themselves may be secret."""
    scorers: tuple[ScorerSettings, ...]
    samples: int
    seed: int | None
    shard: Shard | None
    timeout: float
    tags: tuple[str, ...] = ()
    """If there are any, only the cases with one of them were run."""
    skip_tags: tuple[str, ...] = ()
    stand_ins: str | None = None
    """A digest of the evaluation's own stand-ins, and of the names that it let run for real."""

    def __post_init__(self) -> None:
        require_name(self.candidate_version, "The candidate version")
        require_count(self.dataset.cases, "The number of cases", 1)
        require_count(self.samples, "The number of samples", 1)
        if self.samples > MAX_SAMPLES:
            raise InvalidInput(f"The number of samples must be at most {MAX_SAMPLES:,}.")
        require_positive(self.timeout, "The timeout")
        if self.seed is not None and type(self.seed) is not int:
            raise InvalidInput("The seed must be a whole number.")
        names = [scorer.name for scorer in self.scorers]
        if not names:
            raise InvalidInput("There is no scorer, so nothing could fail. Give at least one.")
        for scorer in self.scorers:
            require_share(scorer.threshold, "A scorer's threshold")
            if names.count(scorer.name) > 1:
                raise InvalidInput(f"Two scorers are named {scorer.name!r}. Rename one.")

    def selects(self, tags: Collection[str]) -> bool:
        """Say whether a case with these tags is to be run."""
        return is_selected(tags, self.tags, self.skip_tags)

    def seed_for(self, case_id: str, sample_index: int) -> int | None:
        """Return the seed that the target gets for one trial."""
        if self.seed is None:
            return None
        return _hash(f"{self.seed}:{sample_index}:{case_id}", 4) >> 1


def is_selected(tags: Collection[str], wanted: Collection[str], skipped: Collection[str]) -> bool:
    return (not wanted or any(t in wanted for t in tags)) and not any(t in skipped for t in tags)


def _hash(text: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size], "big")
