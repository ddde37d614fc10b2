"""Starting an agent or workflow, so that a resume or a retry finds it again."""

import sys
import warnings
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count
from traceback import walk_stack
from typing import Any, TypeVar, Unpack

from runweave.core import Grantable, JsonObject, Outcome, Run, RunOptions, digest, execute
from runweave.core.extend import Checkpoint, canonical_json, segment

from .._basics.record import UNKNOWN_TASK, Call
from .claims import Claim
from .invocation import Invocation

T = TypeVar("T")

_LONGEST_INPUT = 2000


class DetachedRunWarning(UserWarning):
    """Work was started inside a durable run without `run=`, so it is no part of that run."""


@dataclass(slots=True, eq=False, repr=False)
class _Start:
    """A child's input, as the `Arguments` of its call."""

    input: JsonObject
    recognises: Callable[[JsonObject], bool]

    def validated(self) -> JsonObject:
        return self.input

    def stored_in_format_1(self, input: Any) -> bool:
        return self.recognises(input)


async def execute_call(
    work: Callable[[Run], Awaitable[T]],
    /,
    name: str,
    needs: Iterable[Grantable],
    start: JsonObject,
    stored_in_format_1: Callable[[JsonObject], bool] | None = None,
    **options: Unpack[RunOptions],
) -> Outcome[T]:
    """Do as `execute` does, for work that keeps a checkpoint.

    Below a run and without an `id`, it is found again by `name` and `start`, which has the parts
    of its checkpoint's first payload that say what it was asked. `stored_in_format_1` says whether
    format 1 may have had these other parts for the same input.
    """
    if (parent := options.get("run")) is None:
        if "run" not in options and (around := Run._durable_around()) is not None:
            warnings.warn(
                f"{name!r} was started inside the durable run {around.execution.id!r} without "
                "run=, so it has left that run's store and budget, and a resume will repeat it. "
                "Pass run=run, or run=None if this is meant.",
                DetachedRunWarning,
                stacklevel=callers_level(),
            )
        return await execute(work, name, needs, **options)
    parent._check_loop()
    parent.check()
    id, invocation = options.get("id"), await Invocation.of(parent)
    call = _call(parent, name, start)
    if id:
        call.name, call.by_content = segment(id), False
    else:
        call.arguments = _Start(call.input, stored_in_format_1) if stored_in_format_1 else None
        await _read_format_1(parent, invocation, name, list(start))
    run_at = partial(execute, work, name, needs, **options)
    return await invocation.make(parent, call, partial(_make, invocation, run_at))


def callers_level() -> int:
    """Give the `stacklevel` of the nearest code that is not runweave's."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(1)))
    return next((n for n, name in enumerate(modules, 1) if not name.startswith("runweave.")), 2)


async def _make(
    invocation: Invocation, run_at: Callable[..., Awaitable[Outcome[T]]], claim: Claim
) -> Outcome[T]:
    ledger, path = invocation.ledger, claim.call.path
    if path not in ledger.calls:
        invocation.caught.hold_back(claim.call)
        ledger.write_call(claim.call)
    outcome = await run_at(at=path)
    if ledger.calls[path].ended is None:
        ledger.write({"t": "ended", "path": path})
    return outcome


def is_found_by_content(run: Run) -> bool:
    """Say whether a run was found by its work's name and input, or by a person's answer."""
    invocation = run.root._watcher
    call = invocation.ledger.calls.at(run.path) if isinstance(invocation, Invocation) else None
    return call is not None and call.kind == "child" and call.by_content


def _call(parent: Run, name: str, start: JsonObject) -> Call:
    input: Any = {part: value for part, value in start.items() if value}
    if len(canonical_json(input)) > _LONGEST_INPUT:
        input = {"digest": digest(input)}
    call = Call("child", f"child:{name}", "unknown", input, parent.scope, by_content=True)
    call.subject = name
    return call


async def _read_format_1(parent: Run, invocation: Invocation, name: str, parts: list[str]) -> None:
    """Describe the children that format 1 named by their order, and stored no call for."""
    ledger = invocation.ledger
    if parent.store is None or not ledger.has_format_1:
        return
    for number in count(1):
        path = parent.below(segment(name) if number == 1 else f"{segment(name)}~{number}")
        if path in ledger.calls:
            continue
        if (payload := await Checkpoint.first_payload(parent.store, ledger.address(path))) is None:
            return
        if path not in ledger.calls:  # unless another task was faster
            call = _call(parent, name, {part: payload.get(part) for part in parts})
            call.path, call.task = path, UNKNOWN_TASK
            ledger.write_call(call)
            invocation.claims.offer(ledger.calls[path])
