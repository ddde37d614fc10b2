"""A help desk with things going wrong, to fill a trace viewer and the dashboard.

    OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 python examples/telemetry.py --tickets 500

With no `OTEL_*` variable set, it prints its spans. The models are scripted, so it needs no key.
"""


from runweave import Agent, Run, tool
from runweave.agent import Route
from runweave.mcp import Caller, Client, Sampling, SamplingRequest, Server
from runweave.model import Message, Price, Request, Router, TokenUsage, ToolCall, TransportError
from runweave.testkit import ScriptedModel
from runweave.tool import State

USAGE, PRICE = TokenUsage(120, 15), Price(input="3", output="15")


@tool(effect="read_only")
async def summarise(input: str, caller: State[Caller]) -> str:
    """Summarise a ticket, with the client's model."""
    return (await caller.sample(input, max_tokens=200)).text


def calling(name: str) -> ScriptedModel:
    """Make a model that hands its question to one tool, and then answers."""

    def respond(request: Request) -> ToolCall | str:
        last = request.messages[-1]
        return "Done." if last.role == "tool" else ToolCall.of("call-1", name, {"input": last.text})

    return ScriptedModel(respond=respond, name="small", usage=USAGE, price=PRICE)


async def discreet(request: SamplingRequest) -> bool:
    return "password" not in request.messages[-1].text


async def accept(request: SamplingRequest, response: Message) -> bool:
    return True


async def answer(number: int, desk: Run) -> str:
    """Delegate a ticket to a researcher, whose MCP tool samples. The first model is down."""
    lent = ScriptedModel("A late parcel.", name="small", usage=USAGE, price=PRICE)
    sampling = Sampling(lent, run=desk, review_request=discreet, review_response=accept)
    server = Server("archive", [summarise], run=desk)
    down = ScriptedModel(TransportError("Down.", retry="safe"), name="large", price=PRICE)
    down.queue(TransportError("Down.", retry="safe"))
    async with Client("archive", server, mode="legacy", sampling=sampling) as archive:
        [remote] = await archive.tools(effect="read_only", risk="low")
        researcher = Agent("researcher", calling(remote.name), tools=[remote])
        route = Route(researcher, description="Looks into a ticket.", grant=[researcher])
        support = Agent("support", Router("chat", [down, calling("researcher")]), tools=[route])
        raise NotImplementedError
