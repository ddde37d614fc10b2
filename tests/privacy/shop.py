"""Two customers, and a shop that stores their addresses everywhere."""

import pytest
from pydantic import BaseModel

from runweave import Agent, execute, tool
from runweave.context import (
    Consume,
    Runtime,
    create_reactor,
    produce,
)
from runweave.effect import ask
from runweave.testkit import ScriptedModel

ADA, BOB = "ada@example.org", "bob@example.org"
HERS, HIS = {"customer": ADA}, {"customer": BOB}


class Shop:
    """Every id, label, prompt, argument, key and result has the customer's address in it."""

    def __init__(self, store):
        self.store, self.sent = store, []

        @tool(effect="non_idempotent_write", key=lambda args: args["to"], scope="store")
        async def mail(to: str) -> str:
            """Send a receipt."""
            self.sent.append(to)
            return f"Sent to {to} " * 2000  # long enough for SQLite's overflow pages

        self.mail = mail

    def chat(self, who, id=None, **options):
        model = ScriptedModel().queue_call("mail", {"to": who}).queue_text(f"Done, {who}.")
        options = {"labels": {"customer": who}, "metadata": {"from": who}} | options
        agent = Agent("shop", model, tools=[self.mail])
        return agent.run(f"I am {who}", store=self.store, id=id or f"chat/{who}", **options)

    def run(self, work, id, labels=HERS):
        return execute(work, grant=[self.mail], store=self.store, id=id, labels=labels)

    async def mail_ada(self, run):
        await self.mail.run({"to": ADA}, run=run)


async def ask_ada(run):
    await ask(run, "first", f"Is it {ADA}?")
    await ask(run, "second", f"Really {ADA}?")


@pytest.fixture
def shop(plain):
    return Shop(plain)


class Note(BaseModel):
    text: str


class Echo(BaseModel):
    text: str


@produce(Echo)
async def repeat(call):
    return Echo(text=call.trigger.data.text)


echo = create_reactor("echo", consumes=[Consume(Note)], produces=[repeat])


async def turn(session, text, **options):
    session.context.create(Note(text=text))
    await Runtime(session.context, [echo], session=session).run(**options)
