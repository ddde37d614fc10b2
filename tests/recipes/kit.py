"""What the recipes' tests share."""

from pydantic import BaseModel

from runweave.context import Consume, Context, Runtime, RuntimeResources, create_reactor, produce
from runweave.model import ToolCall, ToolResult


class Ask(BaseModel):
    text: str


class Note(BaseModel):
    text: str


def calls(*pairs):
    return [ToolCall.of(f"c{n}", name, args) for n, (name, args) in enumerate(pairs)]


def by_turn(*scripts):
    """A `respond` that plays scripts by the conversation's length, so that it survives a crash."""
    return lambda request: scripts[sum(m.role == "assistant" for m in request.messages)]


def results(request):
    parts = (part for message in request.messages for part in message.content)
    return [part for part in parts if isinstance(part, ToolResult)]


def offered(request):
    return [spec.name for spec in request.tools]


def asked(*reactors, text="Help", options=None, **resources):
    """A runtime with one `Ask` pending, under the id `q`."""
    context = Context(RuntimeResources(**resources))
    context.create(Ask(text=text), id="q")
    return Runtime(context, reactors, **options or {})


def reactor_of(*producers, consumes=Ask, name="worker", **options):
    return create_reactor(name, consumes=[Consume(consumes)], produces=producers, **options)


async def inside(work, *, capabilities=(), **resources):
    """Give what `work(call)` gives inside a producer."""
    given = []

    @produce(Note)
    async def producer(call):
        given.append(await work(call))

    await asked(reactor_of(producer, capabilities=capabilities), **resources).run()
    return given[0]


def data(context, model):
    return [artifact.data for artifact in context.list_artifacts(model)]
