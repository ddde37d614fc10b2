"""Delegation: routes, and the gateway that every delegation passes."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from runweave.core import (
    HARMLESS,
    Budget,
    Capability,
    Codec,
    EffectClass,
    Event,
    Grant,
    Grantable,
    InvalidInput,
    JsonObject,
    Risk,
    Run,
    RunweaveError,
    Usage,
    copy_json,
    dump_json,
    error_kind,
)
from runweave.effect import (
    EffectCall,
    EffectFailed,
    EffectRequest,
    perform,
    request_approval,
    writes_below,
)
from runweave.tool import RUN_ENDING, CallResult, InvalidArguments, ToolError, ToolOutput

from ._errors import DepthExceeded, PolicyDenied
from ._events import AgentEnded, AgentEvent, ChildEvent
from ._outcome import AgentOutcome
from ._policies._policy import Policy, Proceed, require_count

if TYPE_CHECKING:
    from ._agent import Agent
    from ._loop._loop import Loop

_DEPTH = "runweave.agent.depth"
_ONE_DELEGATION = Usage(delegations=1)
_MAX_INPUT = 1 << 20
_SEVEREST_FIRST: tuple[EffectClass, ...] = (
    "destructive",
    "unknown",
    "non_idempotent_write",
    "idempotent_write",
    "read_only",
)


class Route:
    """Lets a model hand a task to `child`, in a run that holds exactly `grant`.

    The child is an agent, or an async `function(input, run)` that gives JSON or an agent's outcome.
    A function is entered again after a restart, so it must act only through effects in that run.
    The model passes its one string under the name `parameter`.
    """

    def __init__(
        self,
        child: "Agent[Any] | Callable[[str, Run], Awaitable[Any]]",
        *,
        description: str,
        name: str | None = None,
        grant: Iterable[Grantable] = (),
        budget: Budget | None = None,
        risk: Risk = "medium",
        approval: bool = False,
        parameter: str = "input",
    ) -> None:
        if not callable(child) and not hasattr(child, "run_in"):
            raise InvalidInput("A route leads to an agent, or to an async function(input, run).")
        default = getattr(child, "__name__" if callable(child) else "name", "")
        self.name: str = default if name is None else name
        if not isinstance(description, str) or not description.strip():
            raise InvalidInput(f"The route {self.name!r} needs a description for the model.")
        self.child, self.description, self.grant = child, description, Grant(grant)
        self.budget, self.approval, self.parameter = budget, approval, parameter
        self.input_schema: JsonObject = {
            "type": "object",
            "properties": {parameter: {"type": "string"}},
            "required": [parameter],
            "additionalProperties": False,
        }
        self.capability = self.capability_of(self.name, grant=self.grant, risk=risk)
        self.concurrent = self.capability.effect in HARMLESS

    @staticmethod
    def capability_of(
        name: str, *, grant: Iterable[Grantable] = (), risk: Risk = "medium"
    ) -> Capability:
        """Give the capability of such a route, for a grant that is written before it is made."""
        held = {"read_only", *(capability.effect for capability in Grant(grant))}
        effect = next(each for each in _SEVEREST_FIRST if each in held)
        return Capability(name, kind="agent", effect=effect, risk=risk)

    def __repr__(self) -> str:
        return f"<Route {self.name} ({self.capability.effect})>"

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        """What a run must hold to use it: the route itself, and all that it passes on."""
        return (self.capability, *self.grant)


@dataclass(frozen=True, slots=True)
class Delegation:
    """A task on its way from `run` through `route`."""

    route: Route
    run: Run
    input: str


@dataclass(frozen=True, slots=True)
class MaxDepth:
    """A run policy for how deep delegations may nest. Only the root's can be above 8."""

    limit: int = 8

    def __post_init__(self) -> None:
        require_count("MaxDepth", self.limit, 0)


@dataclass(frozen=True)
class Permit(Policy):
    """Asks `decide` about each delegation: True allows it, and False or a reason denies it."""

    decide: Callable[[Delegation], Awaitable[bool | str]]

    async def delegate(self, delegation: Delegation, proceed: Proceed) -> Any:
        name, record = delegation.route.name, delegation.run.recorder.record
        try:
            verdict = await self.decide(delegation)
        except Exception as error:
            record("runweave.gateway/policy.failed", {"route": name})
            if isinstance(error, RUN_ENDING):
                raise
            raise PolicyDenied(f"The policy for {name!r} failed, so it denies. Mend it.") from error
        if verdict is not True:
            record("runweave.gateway/policy.denied", {"route": name})
            raise PolicyDenied(
                f"A policy denied the route {name!r}: {verdict or 'no reason given'}"
            )
        record("runweave.gateway/policy.allowed", {"route": name})
        return await proceed(delegation.input)


class Gateway:
    """One call through a route: an effect that is entered again, since its child is durable."""

    def __init__(self, loop: "Loop[Any]", route: Route, name: str, cause: Event | None) -> None:
        self._loop, self._run, self._route = loop, loop.run, route
        self._name, self._cause, self._children = name, cause, 0

    async def run(self, args: JsonObject) -> CallResult[Any]:
        request = self._request(args)
        attempt = partial(self._attempt, args[self._route.parameter])
        done = await perform(self._run, request, attempt, defer=True)
        result: CallResult[Any] = CallResult.from_json(done.output)
        result.effect_id, result.replayed = done.id, done.replayed
        return result

    async def request_approval(self, args: JsonObject) -> None:
        await request_approval(self._run, self._request(args))

    def _request(self, args: JsonObject) -> EffectRequest:
        route = self._route
        self._run.check()
        self._run.grant.require(route.capability)
        input = args.get(route.parameter)
        if len(args) != 1 or not isinstance(input, str) or not 0 < len(input.strip()) <= _MAX_INPUT:
            raise InvalidArguments(
                f"{route.name!r} takes just {route.parameter!r}, a string of 1 to {_MAX_INPUT:,} "
                "characters. Call it again."
            )
        return EffectRequest(
            route.capability,
            args,
            kind="agent",
            name=self._name,
            approval=route.approval,
            resumable=True,
        )

    async def _attempt(self, input: str, call: EffectCall) -> JsonObject:
        try:
            return ToolOutput(copy_json(await self._through(0, input))).to_json()
        except RUN_ENDING:
            raise
        except ToolError as error:
            raise EffectFailed(await self._with_writes(error)) from None
        except Exception as error:
            if error_kind(error) == InvalidInput.kind:  # the program is at fault, not the task
                raise
            told = error.message if isinstance(error, RunweaveError) else "An unexpected error."
            failure = ToolError(f"The delegation to {self._route.name!r} failed. {told}")
            failure.__cause__ = error
            raise EffectFailed(await self._with_writes(failure)) from None

    async def _with_writes(self, error: ToolError) -> ToolError:
        """Add what the child had done, so that the model does not have it done again."""
        names = [self._name, *(f"{self._name}~{n}" for n in range(2, self._children + 1))]
        writes = [write for name in names for write in await writes_below(self._run, name)]
        if not writes:
            return error
        listed = [f"{name}({dump_json(input)[:200]})" for name, input in writes[:20]]
        more = f" and {len(writes) - 20} more" if writes[20:] else ""
        failure = ToolError(
            f"{error.message} Before that it had already called {', '.join(listed)}{more}, which "
            "may have taken effect. Do not have that done again.",
            retry="unsafe_after_side_effect",
        )
        failure.__cause__ = error.__cause__ or error
        return failure

    async def _through(self, index: int, input: str) -> Any:
        policies = self._loop.agent.policies
        if index == len(policies):
            return await self._delegate(input)
        delegation = Delegation(self._route, self._run, input)
        return await policies[index].delegate(delegation, partial(self._through, index + 1))

    async def _delegate(self, input: str) -> JsonObject:
        run, route, transcript = self._run, self._route, self._loop.transcript
        self._children += 1
        name = self._name if self._children == 1 else f"{self._name}~{self._children}"
        run.check()
        run.grant.narrow(route.grant)
        metadata = {_DEPTH: _next_depth(run, route), "runweave.agent.route": route.name}
        if not transcript.has("delegated", name=name):
            run.meter.charge(_ONE_DELEGATION)
            transcript.write({"t": "delegated", "name": name})
        child = run.child(name, grant=route.grant, budget=route.budget, metadata=metadata)
        data = {"child": child.id}
        run.recorder.record("runweave.agent/delegation.entered", data, cause=self._cause)
        async with child:
            given = await self._work(child, input)
        if not isinstance(given, AgentOutcome):
            return {"route": route.name, "output": Codec.to_json(given)}
        return {
            "route": route.name,
            "output": Codec.to_json(given.output),
            "turns": given.turns,
            "tool_calls": given.tool_calls,
            "delegations": given.delegations,
        }

    async def _work(self, run: Run, input: str) -> Any:
        child, send = self._route.child, self._loop.send
        if callable(child):
            if not inspect.isawaitable(given := child(input, run)):
                raise InvalidInput(f"The function of the route {self._route.name!r} must be async.")
            return await given
        if send is None or not self._loop.children:
            return await child.run_in(run, input)

        async def wrap(*events: AgentEvent[Any]) -> None:
            await send(*[ChildEvent(self._route.name, run.id, event) for event in events])

        outcome = await child.run_in(run, input, send=wrap, children=True)
        await run.flush()
        await wrap(AgentEnded(outcome))
        return outcome


def _next_depth(run: Run, route: Route) -> int:
    limits = [run.root.policy(MaxDepth) or MaxDepth(), *run.policies(MaxDepth)]
    limit, depth = min(policy.limit for policy in limits), 1
    while run.parent is not None:
        depth, run = depth + (_DEPTH in run.metadata), run.parent
    if depth > limit:
        raise DepthExceeded(
            f"The route {route.name!r} would nest delegations {depth} deep, and the limit is "
            f"{limit}. Look for a cycle, or give the root run a higher MaxDepth."
        )
    return depth
