"""A help desk where things go wrong, to fill a trace viewer and the dashboard.

    OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 python examples/telemetry.py --tickets 500

Each ticket is one trace: a reactor starts a workflow, whose agent falls back to a spare model and
delegates to another, whose MCP tool borrows a model. The models are scripted, so it needs no key.
With no `OTEL_*` variable set, it prints its spans.
"""

import argparse
import asyncio
import os

from pydantic import BaseModel

from runweave import Agent, Budget, Run, RunweaveError, tool
from runweave.agent import Route
from runweave.context import Consume, Context, ProduceCall, Runtime, create_reactor, produce
from runweave.core import Capability
from runweave.mcp import Caller, Client, Sampling, SamplingRequest, Server
from runweave.model import Message, Price, Request, Router, TokenUsage, ToolCall, TransportError
from runweave.otel import Telemetry, exporting
from runweave.testkit import ScriptedModel
from runweave.tool import State
from runweave.workflow import Workflow, step

USAGE, PRICE = TokenUsage(120, 15), Price(input="3", output="15")
TICKETS = [
    ("My parcel is late.", Budget()),
    ("My password is swordfish.", Budget()),  # the host refuses to lend its model
    ("Please look everywhere.", Budget(turns=2)),  # the agents run out of turns
    ("Is there an outage?", Budget()),  # every route is down
]


class Ticket(BaseModel):
    text: str


class Reply(BaseModel):
    text: str


@tool(effect="read_only")
async def summarise(input: str, caller: State[Caller]) -> str:
    """Summarise a ticket, with the client's model."""
    return (await caller.sample(input, max_tokens=200)).text


GRANT = [
    summarise.capability,
    Capability("archive__summarise", id="mcp:archive/summarise", effect="read_only"),
    Capability("researcher", kind="agent", effect="read_only"),
]


def calling(name: str) -> ScriptedModel:
    """Make a model that hands its question to one tool, and then answers."""

    def respond(request: Request) -> ToolCall | str | Exception:
        last = request.messages[-1]
        if "outage" in last.text:
            return TransportError("The spare is down too.", retry="safe")
        return "Done." if last.role == "tool" else ToolCall.of("call-1", name, {"input": last.text})

    return ScriptedModel(respond=respond, name="small", usage=USAGE, price=PRICE)


async def discreet(request: SamplingRequest) -> bool:
    return "password" not in request.messages[-1].text


async def accept(request: SamplingRequest, response: Message) -> bool:
    return True


async def help_desk(text: str, budget: Budget, telemetry: Telemetry) -> str:
    """Answer one ticket. The desk lends the archive a model, and pays for it."""
    lent = ScriptedModel("A late parcel.", name="small", usage=USAGE, price=PRICE)
    down = ScriptedModel(respond=lambda _: TransportError("Down.", retry="safe"), price=PRICE)
    router = Router("main", {"large": down, "small": calling("researcher")})
    desk = Run(name="desk", grant=GRANT, budget=budget, journal=telemetry, policies=[telemetry])
    async with desk:
        server = Server("archive", [summarise], run=desk)
        sampling = Sampling(lent, run=desk, review_request=discreet, review_response=accept)
        async with Client("archive", server, mode="legacy", sampling=sampling) as archive:
            [remote] = await archive.tools(effect="read_only", risk="low")
            researcher = Agent("researcher", calling(remote.name), tools=[remote])
            route = Route(researcher, description="Looks into a ticket.", grant=[researcher])
            return await react(Ticket(text=text), Agent("support", router, tools=[route]), desk)


async def react(ticket: Ticket, support: Agent[str], run: Run) -> str:
    handle = Workflow("handle", step(support, grant=[support]))

    @produce(Reply)
    async def reply(call: ProduceCall) -> Reply:
        return Reply(text=(await handle.run(ticket.text, run=call.run)).output.value)

    context = Context()
    context.create(ticket)
    responder = create_reactor(
        "responder", consumes=[Consume(Ticket)], produces=[reply], capabilities=[support]
    )
    await Runtime(context, [responder]).run(run=run)
    return context.list_artifacts(Reply)[0].data.text


async def main(tickets: int, pause: float, telemetry: Telemetry) -> None:
    for number in range(tickets):
        try:
            said = await help_desk(*TICKETS[number % len(TICKETS)], telemetry)
        except RunweaveError as error:
            said = f"failed ({error.kind})"
        print(f"Ticket {number + 1}: {said}", flush=True)
        await asyncio.sleep(pause)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A help desk that exports telemetry.")
    parser.add_argument("--tickets", type=int, default=len(TICKETS))
    parser.add_argument("--pause", type=float, default=0.1, help="seconds between tickets")
    arguments = parser.parse_args()
    if not any(name.startswith("OTEL_") for name in os.environ):
        os.environ.update(OTEL_TRACES_EXPORTER="console", OTEL_METRICS_EXPORTER="none")
    with exporting("help-desk") as telemetry:
        asyncio.run(main(arguments.tickets, arguments.pause, telemetry))
