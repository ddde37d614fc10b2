"""Models and small builders that the context tests share."""

from pydantic import BaseModel, Field

from runweave.context import Consume, Context, create_reactor, produce
from runweave.core import Capability
from runweave.effect import EffectRequest, perform

SEND = Capability("send", effect="non_idempotent_write")
LOOK = Capability("look", effect="read_only")


class Item(BaseModel):
    n: int = Field(default=0, ge=0)
    status: str = "open"
    tags: list[str] = []


class BigItem(Item):
    pass


class Result(BaseModel):
    n: int = 0


class Memo(BaseModel):
    text: str = ""


def reactor(name, function, on=Item, makes=Result, *, derived=False, **options):
    consumes = on if isinstance(on, list) else [on if isinstance(on, Consume) else Consume(on)]
    producer = produce(makes, derived=derived, name="p")(function)
    return create_reactor(name, consumes=consumes, produces=[producer], **options)


def double(call):
    call.changes.create(Result(n=call.trigger.data.n * 2), f"r:{call.trigger.id}")


def filled(*numbers, context=None):
    context = context or Context()
    for place, n in enumerate(numbers):
        context.create(Item(n=n), "abcdefgh"[place])
    return context


def ids(artifacts):
    return [artifact.id for artifact in artifacts]


async def send(run, outbox, value, capability=SEND, **options):
    async def handler(call):
        outbox.append(value)

    await perform(run, EffectRequest(capability, value, **options), handler)
