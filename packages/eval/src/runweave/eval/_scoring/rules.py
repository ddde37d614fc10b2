"""Weighted rules about the parts of a JSON output."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Self

from runweave.core import InvalidInput, digest
from runweave.core.extend import copy_json

from .._inputs.case import ABSENT, Case
from .scorers import Score, Scorer, same_json


@dataclass(frozen=True, slots=True)
class Rule:
    """A test of the value at a JSON pointer (RFC 6901), made by one of the class methods.

    The pointer `""` is the whole output. A missing value, or one of the wrong type, is no match.
    `weight` is above 0 and at most 1.
    """

    kind: str
    pointer: str
    weight: float
    _operands: list[Any]
    _test: Callable[[Any], bool] = field(repr=False, compare=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(/([^/~]|~[01])*)*", self.pointer):
            raise InvalidInput(f"{self.pointer!r} is not a JSON pointer, such as '/items/0/name'.")
        if type(self.weight) not in (int, float) or not 0 < self.weight <= 1:
            raise InvalidInput(f"A weight is above 0 and at most 1, unlike {self.weight!r}.")

    @classmethod
    def exists(cls, pointer: str, *, weight: float = 1.0) -> Self:
        """Match if there is a value, even `null`."""
        return cls("exists", pointer, weight, [], lambda found: True)

    @classmethod
    def equals(cls, pointer: str, value: Any, *, weight: float = 1.0) -> Self:
        """Match this JSON value, compared as by `exact_match`."""
        value = copy_json(value, "A rule's value")
        return cls("equals", pointer, weight, [value], lambda found: same_json(found, value))

    @classmethod
    def contains(
        cls, pointer: str, text: str, *, ignore_case: bool = False, weight: float = 1.0
    ) -> Self:
        """Match a string that has `text` in it, or a list that has it as an item."""
        if not isinstance(text, str) or not text:
            raise InvalidInput("A contains rule needs a string that is not empty.")
        fold: Callable[[str], str] = str.casefold if ignore_case else str

        def test(found: Any) -> bool:
            if isinstance(found, list):
                return fold(text) in [fold(item) for item in found if isinstance(item, str)]
            return isinstance(found, str) and fold(text) in fold(found)

        return cls("contains", pointer, weight, [text, ignore_case], test)

    @classmethod
    def between(
        cls, pointer: str, low: float = -math.inf, high: float = math.inf, *, weight: float = 1.0
    ) -> Self:
        """Match a number from `low` to `high`, both included."""
        if not low <= high:
            raise InvalidInput(f"No number is from {low} to {high}. Put the lower bound first.")

        def test(found: Any) -> bool:
            return type(found) in (int, float) and low <= found <= high

        return cls("between", pointer, weight, [str(low), str(high)], test)

    def matches(self, output: Any) -> bool:
        """Say whether a JSON value meets the rule."""
        for step in self.pointer.split("/")[1:]:
            if isinstance(output, dict):
                output = output.get(step.replace("~1", "/").replace("~0", "~"), ABSENT)
            elif isinstance(output, list) and re.fullmatch("0|[1-9][0-9]{0,17}", step):
                output = output[int(step)] if int(step) < len(output) else ABSENT
            else:
                return False
        return output is not ABSENT and self._test(output)


def rules(*rules: Rule, name: str = "rules", threshold: float = 1.0) -> Scorer:
    """Score the weight of the matching rules over the weight of all. It needs no reference."""
    if not rules or not all(isinstance(rule, Rule) for rule in rules):
        raise InvalidInput("The rule scorer needs rules, as in rules(Rule.exists('/answer')).")
    # Weights add up as written, so that 0.7 and 0.1 reach a threshold of 0.8.
    weights = [Fraction(str(rule.weight)) for rule in rules]
    total = sum(weights)

    async def score(output: Any, case: Case) -> Score:
        missed = [i for i, rule in enumerate(rules) if not rule.matches(output)]
        names = ", ".join(f"{rules[i].kind} {rules[i].pointer!r}" for i in missed)
        value = float(1 - sum(weights[i] for i in missed) / total)
        return Score(value, f"Not met: {names}" if missed else None)

    # A digest, because the operands are as private as a reference.
    identity = digest([[r.kind, r.pointer, float(r.weight), r._operands] for r in rules])
    return Scorer(name, score, threshold=threshold, settings={"rules": identity})
