"""The work inside a step: a function, an agent or another workflow, behind one shape."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, get_type_hints

import anyio

from runweave.agent import Agent
from runweave.core import Grantable, InvalidInput, Run

from ._values import Codec, InvalidStepOutput

T = TypeVar("T")


@dataclass(frozen=True)
class AgentReply(Generic[T]):
    """What an agent step outputs. Another agent step takes it as it is."""

    input: str
    """The final text, under the name by which the next agent reads it."""
    value: T
    """The agent's output: the same text, or its typed value."""
    turns: int
    tool_calls: int
    delegations: int


@dataclass(frozen=True)
class Body:
    name: str
    call: Callable[[Any, Run], Awaitable[Any]]
    load: Callable[[Any], Any]
    output: Codec
    declared: Iterable[Grantable] = ()
    durable: bool = False
    """Whether it keeps a checkpoint of its own, and so judges its own interruptions."""


def agent_body(agent: Agent[Any]) -> Body:
    async def call(prompt: str, run: Run) -> AgentReply[Any]:
        outcome = await agent.run_in(run, prompt)
        response = outcome.response
        if response is None or response.refusal or not response.text.strip():
            raise InvalidStepOutput(f"The agent {agent.name!r} refused, or gave no text.")
        counts = outcome.turns, outcome.tool_calls, outcome.delegations
        return AgentReply(response.text, outcome.output, *counts)

    reply: Any = AgentReply
    return Body(agent.name, call, _prompt, Codec(reply[agent.output]), durable=True)


def _prompt(value: Any) -> str:
    prompt = value.get("input") if isinstance(value, dict) else value
    if not isinstance(prompt, str):
        raise InvalidInput(
            "An agent takes a string, or an object with a string `input`. Put a step before it "
            "that makes one."
        )
    return prompt


def function_body(function: Callable[..., Any]) -> Body:
    name = getattr(function, "__name__", repr(function))
    try:
        signature = inspect.signature(function)
        hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
        wanted = [p for p in signature.parameters.values() if p.default is p.empty]
        signature.bind(*[None] * max(1, min(len(wanted), 2)))
    except (TypeError, ValueError, NameError) as error:
        raise InvalidInput(
            f"{name} cannot be a step ({error}). A step is an agent, a workflow, or a function of "
            "its input and, if it wishes, the run."
        ) from None

    async def call(value: Any, run: Run) -> Any:
        work = partial(function, *(value, run)[: max(1, len(wanted))])
        if inspect.iscoroutinefunction(function):
            return await work()
        output = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
        return await output if inspect.isawaitable(output) else output

    taken = Codec(hints.get(next(iter(signature.parameters)), Any))
    given = Codec(hints.get("return", Any))
    return Body(name, call, taken.load, given, getattr(function, "capabilities", ()))
