"""Routes, through which a model hands a task to another agent or a function."""

import warnings
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol

from runweave.core import (
    Budget,
    Capability,
    EffectClass,
    Grant,
    Grantable,
    InvalidInput,
    JsonObject,
    Risk,
    Run,
)
from runweave.core.extend import HARMLESS, frozen
from runweave.effect.extend import callers_level
from runweave.tool import Tool

_SEVEREST_FIRST: tuple[EffectClass, ...] = (
    "destructive",
    "unknown",
    "non_idempotent_write",
    "idempotent_write",
    "read_only",
)


class ChildAgent(Protocol):
    """The part of `Agent` that a route calls."""

    async def run_in(
        self, run: Run, input: str, *, send: Any = ..., children: bool = ...
    ) -> Any: ...


def warn_of_no_grant(agent: object, remedy: str) -> None:
    """Warn that an agent has tools and no grant. It is no error, since it may never call one."""
    if names := [each.name for each in getattr(agent, "capabilities", ())]:
        warnings.warn(
            f"{getattr(agent, 'name', 'The agent')!r} has no grant here, so it will fail when it "
            f"calls {', '.join(names)}. Write {remedy}, or grant=[] if you mean it.",
            stacklevel=callers_level(),
        )


class Route:
    """Lets a model hand a task to `child`, in a run that holds exactly `grant`.

    The child is an agent, or an async `function(input, run)` that gives JSON or an agent's outcome.
    A function is entered again after a restart, so it must act only through effects in that run.
    The model passes its one string under the name `parameter`.
    """

    def __init__(
        self,
        child: ChildAgent | Callable[[str, Run], Awaitable[Any]],
        *,
        description: str,
        name: str | None = None,
        grant: Iterable[Grantable] = (),
        budget: Budget | None = None,
        risk: Risk = "medium",
        approval: bool = False,
        parameter: str = "input",
    ) -> None:
        if isinstance(child, Tool) or not (callable(child) or hasattr(child, "run_in")):
            raise InvalidInput("A route leads to an agent, or to an async function(input, run).")
        default = getattr(child, "__name__" if callable(child) else "name", "")
        self.name: str = default if name is None else name
        if not isinstance(description, str) or not description.strip():
            raise InvalidInput(f"The route {self.name!r} needs a description for the model.")
        if grant == () and hasattr(child, "run_in"):
            warn_of_no_grant(child, "Route(agent, ..., grant=[agent])")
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
        """Return a route's capability, for a grant that is needed before the route exists."""
        held = {"read_only", *(capability.effect for capability in Grant(grant))}
        effect = next(each for each in _SEVEREST_FIRST if each in held)
        return Capability(name, kind="agent", effect=effect, risk=risk)

    def __repr__(self) -> str:
        return f"<Route {self.name} ({self.capability.effect})>"

    @property
    def _definition(self) -> list[Any]:
        """Its name, description and schema, by which a replay notices a change."""
        return [self.name, self.description, self.input_schema]

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        """The capabilities needed to use it: its own, and those that it grants the child."""
        return (self.capability, *self.grant)


@frozen
class Delegation:
    """A task that `run` is about to hand to the child of `route`."""

    route: Route
    run: Run
    input: str
