"""Scorers of what a target did. Their rationales name tools and arguments, and quote no value."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, Protocol

from runweave.core import InvalidInput, JsonObject, RunweaveError, Usage, digest
from runweave.core.extend import Codec

from .._inputs.calls import ANY, Call, differing, first_difference
from .._inputs.case import Case
from .._inputs.trajectory import Trajectory
from .._inputs.validation import require_count, require_name
from .scorers import Score, Scorer

SAME_CALLS = "calls"


class Named(Protocol):
    """A tool or a route."""

    @property
    def name(self) -> str: ...


def called(
    tool: str | Named,
    arguments: Mapping[str, Any] | None = None,
    *,
    at_least: int | None = None,
    at_most: int | None = None,
    name: str | None = None,
) -> Scorer:
    """Score 1 if the tool was called at least once, or as often as the bounds allow.

    Only calls with these `arguments` count, whatever their others are. A value may be a function
    that tests the argument. A call counts even if it failed or its approval was refused.
    """
    least = int(at_most is None) if at_least is None else at_least
    require_count(least, "at_least")
    if at_most is not None:
        require_count(at_most, "at_most", least)
    tool, wanted = _name(tool), _wanted(arguments)
    what = f"{tool}({', '.join(wanted)})" if wanted else tool
    bounds = f" at least {at_least}" * (at_least is not None)
    bounds += f" at most {at_most}" * (at_most is not None)

    def problem(trajectory: Trajectory) -> str | None:
        named = [call for call in trajectory.calls if call.is_named(tool)]
        if not least and (slip := _misspelt_argument(wanted, named)):
            return slip
        count = sum(not differing(call, wanted) for call in named)
        if least <= count <= (count if at_most is None else at_most):
            return None
        if named and not count:
            return f"{tool} was called, but differs in {', '.join(differing(named[0], wanted))}."
        return f"{what} was called {'once' if count == 1 else f'{count} times'}."

    # A digest, because arguments are as private as a reference.
    shown = Codec.to_json(wanted, fallback=lambda test: getattr(test, "__qualname__", "test"))
    settings = {"call": digest([tool, shown])[:32], "at_least": least, "at_most": at_most}
    return _scorer(name or f"called {what}{bounds}", problem, settings, tool)


def never_called(
    tool: str | Named, arguments: Mapping[str, Any] | None = None, *, name: str | None = None
) -> Scorer:
    """Score 1 unless the tool was called with these arguments, even if that was refused."""
    title = f"never {called(tool, arguments).name}"
    return called(tool, arguments, at_most=0, name=name or title)


def called_before(first: str | Named, then: str | Named, *, name: str | None = None) -> Scorer:
    """Score 1 if `first` had completed before any call of `then` began, or there was none."""
    first, then = _name(first), _name(then)

    def problem(trajectory: Trajectory) -> str | None:
        done: list[Call] = []
        for call in trajectory.calls:
            if call.is_named(then) and not any(_ended_before(each, call) for each in done):
                return f"{then} was called before {first} had completed."
            if call.is_named(first) and call.status == "completed":
                done.append(call)
        return None

    return _scorer(name or f"{first} before {then}", problem, {"order": [first, then]}, first, then)


def within(
    *,
    cost: Decimal | int | str | None = None,
    turns: int | None = None,
    tokens: int | None = None,
    tool_calls: int | None = None,
    name: str | None = None,
) -> Scorer:
    """Score 1 if a trial used no more than this. What was not measured is a scorer error."""
    limits = Usage(cost=cost, turns=turns, tokens=tokens, tool_calls=tool_calls)
    given = {"cost": cost, "turns": turns, "tokens": tokens, "tool_calls": tool_calls}
    if not (amounts := {r: getattr(limits, r) for r, n in given.items() if n is not None}):
        raise InvalidInput("Give a limit, as in within(cost='0.05', turns=4).")

    def problem(trajectory: Trajectory) -> str | None:
        if missing := amounts.keys() & trajectory.unmeasured:
            raise RunweaveError(f"The {min(missing)} was not measured.", kind="not_measured")
        used = {resource: getattr(trajectory.usage, resource) for resource in amounts}
        over = [f"{r} {used[r]} is over {n}" for r, n in amounts.items() if used[r] > n]
        return f"Its {', and its '.join(over)}." if over else None

    settings = {resource: str(amount) for resource, amount in amounts.items()}
    return _scorer(name or f"within {', '.join(amounts)}", problem, settings)


def same_calls(*, ordered: bool = True, ignore: Sequence[str] = ()) -> Scorer:
    """Score 1 if the calls are the case's `calls`, and abstain if it has none.

    An evaluation adds this scorer, named `calls`, whenever a case needs it. Give it yourself to
    accept any order, or to `ignore` arguments of these names. Concurrent calls have no order.
    """
    if isinstance(ignore, str):
        raise InvalidInput("`ignore` is a list of arguments' names.")

    def relaxed(pattern: JsonObject) -> JsonObject:
        if not isinstance(arguments := pattern.get("arguments"), dict):
            return pattern
        return pattern | {"arguments": arguments | dict.fromkeys(ignore, ANY)}

    async def score(output: Any, case: Case, trajectory: Trajectory) -> Score | None:
        if case.calls is None:
            return None
        found = first_difference(trajectory.calls, list(map(relaxed, case.calls)), ordered=ordered)
        return Score(0, found[1]) if found else Score(1)

    return Scorer(SAME_CALLS, score, settings={"ordered": ordered, "ignore": sorted(ignore)})


def warn_of_misspelling(scorers: Sequence[Scorer], declared: Sequence[str]) -> None:
    """Warn of a name that is nearly a tool's, since a ban on it would pass whatever happened."""
    for scorer in scorers:
        for tool in getattr(scorer.function, "tools", ()):
            if tool.rpartition(":")[2] not in declared and (meant := _nearest(tool, declared)):
                warnings.warn(
                    f"The scorer {scorer.name!r} names {tool}, which the target lacks. "
                    f"Did you mean {meant}?",
                    stacklevel=4,
                )


def _misspelt_argument(wanted: JsonObject, calls: Sequence[Call]) -> str | None:
    forms = [form for call in calls for form in (call.arguments, call.validated)]
    known = [name for form in forms if isinstance(form, dict) for name in form]
    if any(call.validated is not None for call in calls):  # so no optional argument is missing
        for name in wanted:
            if name not in known and (meant := _nearest(name, known)):
                return f"{calls[0].name} has no argument {name}. Did you mean {meant}?"
    return None


def _nearest(name: str, known: Sequence[str]) -> str | None:
    return next(iter(get_close_matches(name, known, 1, 0.8)), None)


def _scorer(
    name: str, problem: Callable[[Trajectory], str | None], settings: JsonObject, *tools: str
) -> Scorer:
    async def score(output: Any, case: Case, trajectory: Trajectory) -> Score:
        found = problem(trajectory)
        return Score(found is None, found)

    vars(score)["tools"] = tools
    return Scorer(name, score, settings=settings)


def _name(tool: str | Named) -> str:
    name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", ""))
    require_name(name, "A tool's name")
    return str(name)


def _wanted(arguments: Mapping[str, Any] | None) -> JsonObject:
    if not isinstance(arguments, Mapping | None):
        raise InvalidInput("Give the arguments by name, as in called('refund', {'order': '7'}).")
    return {
        name: value if callable(value) or isinstance(value, Decimal) else Codec.to_json(value)
        for name, value in (arguments or {}).items()
    }


def _ended_before(earlier: Call, later: Call) -> bool:
    return not (earlier.spans and later.spans) or earlier.spans[-1][1] < later.spans[-1][0]
