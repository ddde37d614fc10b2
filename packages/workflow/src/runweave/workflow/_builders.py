"""The functions that make a workflow's nodes: `step`, `choose`, `parallel` and `race`."""

import inspect
from collections.abc import Callable
from typing import Any, Unpack, overload

from runweave.agent import Agent
from runweave.core import InvalidInput

from ._bodies import AgentReply, AsyncFunction, Function, In, Out, T
from ._groups import Parallel, Race
from ._node import Node
from ._step import Condition, Step, StepOptions, as_step, make_step
from ._workflow import Workflow


@overload
def step(work: Agent[T], **options: Unpack[StepOptions]) -> Step[Any, AgentReply[T]]: ...
@overload
def step(work: Workflow[In, Out], **options: Unpack[StepOptions]) -> Step[In, Out]: ...
@overload
def step(work: AsyncFunction[In, Out], **options: Unpack[StepOptions]) -> Step[In, Out]: ...
@overload
def step(work: Function[In, Out], **options: Unpack[StepOptions]) -> Step[In, Out]: ...
def step(work: Any, **options: Unpack[StepOptions]) -> Step[Any, Any]:
    """Make a step of an agent, a workflow, or a function of its input and, if it wishes, the run.

    A function's annotations are validated on the way in and out; a plain one runs in a thread.

    - `id` defaults to the work's name.
    - `grant` is all that the step may use. It defaults to what a function declares with `needs` or
      a workflow's own steps declare, and otherwise, for an agent too, to nothing.
    - `reserve` is budget kept for it, and it can spend no more of those resources. An agent, a
      workflow or a resumable function that waits or fails goes on with what it had left.
    - `timeout` is in seconds.
    - `resumable=True` says that the function acts only through tools and agents, which replay. It
      is then simply run again after a crash or a failure, instead of being in doubt.
    """
    return make_step(work, options)


def choose(
    id: str,
    predicate: Callable[[In], bool],
    *,
    then: Step[In, Out] | Workflow[In, Out] | AsyncFunction[In, Out],
    otherwise: Step[In, Out] | Workflow[In, Out] | AsyncFunction[In, Out],
) -> Node[In, Out]:
    """Make a node that runs one of two steps, by a plain function of its input with no side effect.

    The choice is stored before the step runs, so a resumed run takes the same branch.
    """
    if inspect.iscoroutinefunction(predicate):
        raise InvalidInput(f"The predicate of {id!r} must be a plain function, not an async one.")
    return Condition(id, predicate, {"then": as_step(then), "otherwise": as_step(otherwise)})


def parallel(
    id: str, *branches: Step[In, Any] | Agent[Any] | Workflow[In, Any] | Function[In, Any]
) -> Node[In, Any]:
    """Make a node whose branches all run, each on its own copy of the input.

    Its output is an object keyed by branch id, which the next step may take as a model. The first
    failure cancels the other branches; outputs that are stored by then are kept.
    """
    return Parallel(id, branches)


def race(
    id: str, *branches: Step[In, Out] | Workflow[In, Out] | AsyncFunction[In, Out]
) -> Node[In, Out]:
    """Make a node that outputs its first branch to succeed, and cancels the others.

    Branches may only read. A cancelled branch is charged its whole reservation.
    """
    return Race(id, branches)
