"""Adapts every kind of target to an async function from a `Task` to a `Result`."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict

from runweave.core import InvalidInput, Outcome, RunOptions
from runweave.core.extend import Entrypoint, dump_json

from .._inputs.validation import dollars, require_count, require_name, takes
from .threads import asynchronous

if TYPE_CHECKING:
    from runweave.model import Model


class Task(TypedDict):
    """All that a target may know of a trial. The reference is not part of it."""

    case_id: str
    input: Any
    tags: list[str]
    sample_index: int
    seed: int | None


@dataclass(frozen=True, slots=True)
class Result:
    """An output with what it took. Return one from a target to report usage or a run id.

    None means not measured, which no limit accepts. `metadata` is never put in a report.
    """

    output: Any
    _: KW_ONLY
    run_id: str | None = None
    tokens: int | None = None
    cost_usd: Decimal | int | str | None = None
    metadata: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.run_id is not None:
            require_name(self.run_id, "A run id")
        if self.tokens is not None:
            require_count(self.tokens, "The number of tokens")
        if self.cost_usd is not None:
            dollars(self.cost_usd)


class Runnable(Protocol):
    """An agent or a workflow."""

    @property
    def run(self) -> Callable[..., Awaitable[Outcome[Any]]]: ...


Target: TypeAlias = "Runnable | Model | Callable[..., object]"
Attempt = Callable[[Task], Awaitable[Result]]


def adapt(target: Any, options: RunOptions) -> Attempt:
    """Wrap a target as an `Attempt`. Its attributes show what kind of target it is."""
    if options.get("id") or options.get("run"):
        raise InvalidInput("Each trial is a run of its own. Leave `id` and `run` out of options.")
    if callable(getattr(target, "run", None)):
        entry = Entrypoint(target)
        read = _prompt if entry.input_type is str else itemgetter("input")
        return partial(_call, lambda task: entry.run(read(task), **options))
    if options:
        raise InvalidInput("Only an agent or a workflow takes options. Leave them out.")
    if hasattr(target, "generate") and hasattr(target, "info"):
        return partial(_ask, target)
    if not callable(target):
        raise InvalidInput("A target is an agent, a workflow, a model, a function or a Command.")
    return _adapt_function(target)


def _adapt_function(function: Callable[..., object]) -> Attempt:
    call, names = asynchronous(function), _parameters(function)
    named = [name for name in names if name in Task.__annotations__]
    by_name = "input" in names[1:] or (named and named[0] == names[0] != "input")
    first = [] if by_name else ["input"]
    named = [name for name in named if name not in first]
    if not takes(function, *first, **dict.fromkeys(named)):
        raise InvalidInput(
            f"The target takes ({', '.join(names)}). It must take the input, and may also name "
            "case_id, tags, sample_index and seed."
        )
    return partial(
        _call, lambda task: call(*(task[n] for n in first), **{n: task[n] for n in named})
    )


def _parameters(function: Callable[..., object]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # some built-ins have no signature
        return []


async def _call(start: Callable[[Any], Awaitable[Any]], task: Task) -> Result:
    value = await start(task)
    if isinstance(value, Outcome):
        return _from_outcome(value)
    return value if isinstance(value, Result) else Result(value)


def _from_outcome(outcome: Outcome[Any]) -> Result:
    output, usage = outcome.output, outcome.usage  # reading the output raises if the run waits
    # An agent pays an estimate when its model reports no usage, and that is no measurement.
    if usage.counters.get("runweave.estimated_calls"):
        return Result(output, run_id=outcome.id)
    priced = "cost" in usage.to_json() or not (usage.turns or usage.tokens)
    cost = usage.cost if priced and not usage.counters.get("runweave.partly_priced") else None
    return Result(output, run_id=outcome.id, tokens=usage.tokens, cost_usd=cost)


def _prompt(task: Task) -> str:
    return task["input"] if isinstance(task["input"], str) else dump_json(task["input"])


async def _ask(model: "Model", task: Task) -> Result:
    from runweave.model import complete

    response = await complete(model, _prompt(task))
    return Result(response.text, tokens=response.usage.total_tokens, cost_usd=response.usage.cost)
