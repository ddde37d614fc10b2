"""Paying for model calls: reserve before, wait if that would help, and record after.

Only calls in flight are waited for, and they wait for no budget, so waiting cannot deadlock.
The exception is a streamed call whose reader has stopped, perhaps to read the very stream that
waits; after a second it no longer counts.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

import anyio

from runweave.core import BudgetExceeded, InvalidInput, Run, Usage
from runweave.model import ModelInfo

DEFAULT_OUTPUT_TOKENS = 4096
"""The output limit under a budget, for an agent that sets none."""

_PATIENCE = 1.0
_LATER = suppress(BudgetExceeded)


class Hold:
    """The reservation of one call in flight."""

    def __init__(self, desk: "_Desk", run: Run, size: Usage, output_tokens: int) -> None:
        self.run, self.output_tokens = run, output_tokens
        self.reservation = run.meter.reserve(size)
        self.paused: float | None = None
        """Since when the call has waited for its reader."""
        self._desk = desk
        desk.holds.add(self)

    def release(self) -> None:
        self.reservation.release()
        self._desk.holds.discard(self)
        self._desk.released.set()


class _Desk:
    """The calls in flight of one run tree, and a queue for each budget that some are short of."""

    def __init__(self) -> None:
        self.holds: set[Hold] = set()
        self.released = asyncio.Event()
        self.queues: defaultdict[Run, asyncio.Lock] = defaultdict(asyncio.Lock)

    def may_release(self, payer: Run) -> bool:
        stalled = time.monotonic() - _PATIENCE
        moving = (hold for hold in self.holds if hold.paused is None or hold.paused > stalled)
        return any(_within(hold.run, payer) for hold in moving)


def is_limited(run: Run) -> bool:
    return run.meter.remaining("tokens") is not None or run.meter.remaining("cost") is not None


async def reserve(run: Run, info: ModelInfo, input_tokens: int, wanted: int | None) -> Hold:
    """Set aside a call's input and output. The output is lowered only if waiting cannot help."""
    priced = run.meter.remaining("cost") is not None
    if priced and info.unpriced:
        raise InvalidInput(
            f"The run has a cost limit, but {info.unpriced[0]} has no price. Give it one with "
            "runweave.model.with_prices, or limit tokens instead."
        )
    shared, wanted = run.execution.shared, wanted or DEFAULT_OUTPUT_TOKENS
    desk: _Desk = shared.get(_Desk) or shared.setdefault(_Desk, _Desk())
    output, short = _affordable(run, info, input_tokens, wanted)
    if short is not None:
        payer = _payer(run, short)
        async with desk.queues[payer]:  # first come, first served; only the first is woken
            while _affordable(run, info, input_tokens, wanted)[1] and desk.may_release(payer):
                desk.released.clear()
                with anyio.move_on_after(_PATIENCE):
                    await desk.released.wait()
        output, _ = _affordable(run, info, input_tokens, wanted)
    cost = info.max_cost(input_tokens, output) if priced else None
    return Hold(desk, run, Usage(tokens=input_tokens + output, cost=cost), output)


def _affordable(run: Run, info: ModelInfo, input: int, wanted: int) -> tuple[int, str | None]:
    """Give the output that fits now, at least 1, and the resource that keeps it below `wanted`."""
    output, short = wanted, None
    if (tokens := run.meter.remaining("tokens")) is not None and tokens - input < output:
        output, short = tokens - input, "tokens"
    if (dollars := run.meter.remaining("cost")) is not None:
        most = info.affordable_output(dollars, input)
        if most is not None and most < output:
            output, short = most, "cost"
    return max(output, 1), short


def _payer(run: Run, resource: str) -> Run:
    """Give the highest run that is as short as this one: calls under it can make room."""
    left = run.meter.remaining(resource)
    while run.parent is not None and run.parent.meter.remaining(resource) == left:
        run = run.parent
    return run


def _within(run: Run | None, ancestor: Run) -> bool:
    while run is not None and run is not ancestor:
        run = run.parent
    return run is not None


def record(run: Run, hold: Hold | None, usage: Usage) -> None:
    """Count what a call used. A broken budget is raised later, once the response is stored."""
    with _LATER:
        (hold.reservation if hold else run.meter).record(usage)
