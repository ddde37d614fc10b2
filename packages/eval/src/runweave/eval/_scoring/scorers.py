"""Scorers: functions from an output to a number from 0 to 1."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from runweave.core import InvalidInput, RunweaveError
from runweave.core.extend import copy_json

from .._inputs.case import ABSENT, Case
from .._inputs.validation import parameters, require_name, require_share, takes


@dataclass(frozen=True, slots=True)
class Score:
    """A score with its reason. Reports keep the first 4,000 characters of `rationale`."""

    value: float
    rationale: str | None = None


ScoreFunction = Callable[..., float | Score | Awaitable[float | Score | None] | None]


@dataclass(frozen=True, slots=True)
class Scorer:
    """A named function from `(output, case)` to a bool, a number from 0 to 1 or a `Score`.

    It abstains by returning None, and gets the `Trajectory` if it names a parameter `trajectory`.
    A trial passes it by reaching `threshold`. A function that is not async runs in a thread.
    `settings` is JSON for whatever else shapes the score, such as a version of the function:
    reports show it, and neither a cache nor a baseline is used across a change in it.
    """

    name: str
    function: ScoreFunction
    _: KW_ONLY
    threshold: float = 1.0
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_name(self.name, "A scorer's name")
        require_share(self.threshold, "A scorer's threshold")
        more = {"trajectory": None} if "trajectory" in parameters(self.function) else {}
        if not takes(self.function, "output", "case", **more):
            raise InvalidInput(
                f"The scorer {self.name!r} needs a function of (output, case), or of "
                "(output, case, trajectory)."
            )
        object.__setattr__(self, "settings", copy_json(dict(self.settings), "A scorer's settings"))


def exact_match(*, name: str = "exact", threshold: float = 1.0) -> Scorer:
    """Score 1 if the output is the reference: key order is ignored, and `true` is not `1`."""

    async def score(output: Any, case: Case) -> float:
        return same_json(output, _reference(case))

    return Scorer(name, score, threshold=threshold)


def token_overlap(*, name: str = "token-overlap", threshold: float = 1.0) -> Scorer:
    """Score the Dice overlap of the output's and the reference's sets of case-folded words."""

    async def score(output: Any, case: Case) -> float:
        reference = _reference(case)
        if not (isinstance(output, str) and isinstance(reference, str)):
            raise RunweaveError("Token overlap compares only strings.", kind="not_text")
        ours, theirs = set(output.casefold().split()), set(reference.casefold().split())
        return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1.0

    return Scorer(name, score, threshold=threshold)


def _reference(case: Case) -> Any:
    if case.expected is ABSENT:
        raise RunweaveError("The case has no reference. Add `expected`.", kind="no_reference")
    return case.expected


def same_json(a: Any, b: Any) -> bool:
    """Compare as JSON does: `1.0` is `1`, since many languages cannot tell them apart."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_json(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_json, a, b))
    return isinstance(a, bool) == isinstance(b, bool) and bool(a == b)
