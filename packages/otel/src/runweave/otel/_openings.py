"""Which journal events begin a span, and what of them it may show.

Only the keys named here are read, so what a `Capture` policy adds to events goes no further.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ._spans import Attributes

Data = Mapping[str, Any]


class SpanStart(NamedTuple):
    kind: str
    name: str
    attributes: Attributes
    whole_run: bool = False
    """Whether the run was made for this alone, so that the two are one span."""


def _operation(
    kind: str, operation: str, name: str, more: Attributes, whole_run: bool
) -> SpanStart:
    attributes = {"gen_ai.operation.name": operation, f"gen_ai.{kind}.name": name}
    return SpanStart(kind, f"{operation} {name}", attributes | more, whole_run)


def _agent(data: Data) -> SpanStart:
    return _operation("agent", "invoke_agent", data["agent"], {}, True)


def _turn(data: Data) -> SpanStart:
    return SpanStart("turn", "runweave.agent.turn", {"runweave.agent.turn.number": data["turn"]})


def _tool(data: Data) -> SpanStart:
    call = {"gen_ai.tool.call.id": data["call"]}
    return _operation("tool", "execute_tool", data["name"], call, False)


def _served_tool(data: Data) -> SpanStart:
    call = {"gen_ai.tool.call.id": data["request"], "runweave.mcp.revision": data["revision"]}
    return _operation("tool", "execute_tool", data["tool"], call, True)


def _delegation(data: Data) -> SpanStart:
    call = {"runweave.agent.route": data["name"], "gen_ai.tool.call.id": data["call"]}
    return SpanStart("delegation", "runweave.agent.delegation", call)


def _workflow(data: Data) -> SpanStart:
    version = {"runweave.workflow.version": data["version"]}
    return _operation("workflow", "invoke_workflow", data["name"], version, True)


def _step(data: Data) -> SpanStart:
    place = {
        "runweave.workflow.step.id": data["step"],
        "runweave.workflow.branch.id": data.get("branch"),
    }
    return SpanStart("step", "runweave.workflow.step", place)


def _sampling(data: Data) -> SpanStart:
    side = {"runweave.mcp.sampling.side": data["side"]}
    return SpanStart("sampling", "runweave.mcp.sampling", side)


def _reactor(data: Data) -> SpanStart:
    who = {"runweave.reactor.name": data["reactor"], "runweave.reactor.producer": data["producer"]}
    return SpanStart("reactor", f"runweave.reactor {data['reactor']}", who, True)


def effect(data: Data) -> SpanStart | None:
    """Return the span of an effect that no agent asked for. Models and steps have their own."""
    kind, _, name = data.get("capability", "").partition(":")
    if kind in ("model", "step"):
        return None
    what = {"runweave.effect.capability": data.get("capability")}
    if kind in ("tool", "mcp"):
        return _operation("tool", "execute_tool", name, what, False)._replace(kind="effect")
    return SpanStart("effect", "runweave.effect", what)


SPAN_STARTS: Mapping[str, Callable[[Data], SpanStart]] = {
    "runweave.agent/started": _agent,
    "runweave.agent/turn.started": _turn,
    "runweave.agent/tool.started": _tool,
    "runweave.agent/delegation.started": _delegation,
    "runweave.workflow/workflow.started": _workflow,
    "runweave.workflow/step.started": _step,
    "runweave.workflow/branch.started": _step,
    "runweave.mcp/tool.started": _served_tool,
    "runweave.mcp/sampling.started": _sampling,
    "runweave.context/called": _reactor,
}
