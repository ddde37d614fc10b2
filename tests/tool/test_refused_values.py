"""Secrets, long numbers and what has no JSON: each is carried, or refused by name."""

import os
import subprocess
import sys
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, SecretStr

from runweave import Agent, Run, execute, tool
from runweave.agent import Route
from runweave.core import MemoryStore
from runweave.model import ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel
from runweave.tool import InvalidArguments, InvalidOutput, Tool
from runweave.workflow import StepFailed, Workflow

LONG = "1.123456789012345678"
SECRET = SecretStr("hunter2")


class Login(BaseModel):
    user: str = "ann"
    password: SecretStr


class Bill(BaseModel):
    amount: Decimal
    most: float | None = None


@tool(effect="idempotent_write")
async def log_in(login: Login) -> bool:
    """Log in."""
    return login.password == SECRET


@tool(effect="non_idempotent_write")
async def sign_up() -> Login:
    """Make an account."""
    return Login(password=SECRET)


async def call(tool, **arguments):
    async with Run(grant=[tool]) as run:
        return await tool.run(arguments, run=run)


@pytest.mark.contract("A92", "W36")
async def test_a_secret_goes_into_calls_but_never_into_the_store(tmp_path):
    async def work(run):
        for login in (Login(password=SECRET), {"password": "hunter2"}):
            assert (await log_in.run({"login": login}, run=run)).output
        result = await sign_up.run(run=run)
        assert result.data == {"user": "ann", "password": "**********"}
        with pytest.raises(InvalidOutput, match="password: this SecretStr is a secret"):
            _ = result.output

    async def check(login: Login) -> bool:
        return login.password == SECRET

    async def hand_on(login: Login) -> Login:
        return login

    login = Login(password=SECRET)
    async with SqliteStore(tmp_path / "store.db") as store:
        await execute(work, grant=[log_in, sign_up], store=store)
        assert (await Workflow("w", check).run(login, store=store)).output
        with pytest.raises(StepFailed, match="password: this SecretStr is a secret"):
            await Workflow("w", hand_on).then(check).run(login, store=store)

    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"ann" in stored
    assert b"hunter2" not in stored


@pytest.mark.contract("A92")
async def test_the_mask_of_a_secret_does_not_pass_for_the_secret():
    with pytest.raises(InvalidArguments, match="login: asterisks"):
        await call(log_in, login=(await call(sign_up)).data)


@pytest.mark.contract("A93")
async def test_a_models_number_keeps_its_digits_in_a_call_and_in_an_answer():
    sent = []

    @tool(effect="non_idempotent_write")
    async def send(amount: Decimal) -> None:
        """Send."""
        sent.append(amount)

    text, store = f'{{"amount": {LONG}}}', MemoryStore()
    agent = Agent("a", ScriptedModel(ToolCall("1", "send", text), text), tools=[send], output=Bill)
    for _ in range(2):
        assert (await agent.run("Pay", store=store, id="r-1")).output.amount == Decimal(LONG)
    assert sent == [Decimal(LONG)]


@pytest.mark.contract("A93")
async def test_a_json_schema_that_takes_text_gets_a_long_number_as_text():
    async def echo(arguments, context):
        return arguments

    properties = {"either": {"type": ["number", "string"]}, "whole": {"type": "integer"}}
    schema = {"type": "object", "properties": properties}
    made = Tool("echo", echo, description="Echo.", input_schema=schema, effect="read_only")
    text = f'{{"either": {LONG}, "whole": 9007199254740993.0}}'

    result = await call(made, **ToolCall("1", "echo", text).arguments)

    assert result.data == {"either": LONG, "whole": 9007199254740993}


@pytest.mark.contract("A90", "A91")
@pytest.mark.parametrize(
    ("value", "words"),
    [(float("nan"), "NaN"), (object(), "not JSON"), ({1: "a", "1": "b"}, "keys that are alike")],
)
async def test_what_json_would_change_is_refused_under_any(value, words):
    @tool(effect="read_only")
    async def give(thing: Any = None) -> Any:
        """Give something."""
        return {"part": value}

    with pytest.raises(InvalidArguments, match=f"thing.*{words}"):
        await call(give, thing=value)
    if words == "NaN":  # in a result it is an empty cell
        assert (await call(give)).data == {"part": None}
    else:
        with pytest.raises(InvalidOutput, match=f"part.*{words}"):
            await call(give)


@pytest.mark.contract("A94")
async def test_a_delegation_tells_the_model_each_number_and_no_secret():
    async def child(input, run):
        return [Bill(amount=LONG, most=float("inf")), Login(password=SECRET)]

    model = ScriptedModel().queue_call("child", {"input": "Go"}).queue_text("Done.")
    await Agent("a", model, tools=[Route(child, description="Bill.")]).run("Go")

    told = model.requests[-1].messages[-1].content[0].text
    assert f'{{"amount":"{LONG}","most":"Infinity"}}' in told
    assert "hunter2" not in told


SETS = '''
from runweave import execute, tool
from runweave.store_sqlite import SqliteStore
from runweave.workflow import Workflow
import asyncio

@tool(effect="non_idempotent_write")
async def mail(to: set[str]) -> None:
    """Mail."""
    print("mail")

async def count(names: set[str]) -> int:
    print("count")
    return len(names)

async def work(run):
    await mail.run({"to": set("abcdefgh")}, run=run)
    await Workflow("w", count).run(set("abcdefgh"), run=run)

async def main():
    async with SqliteStore("store.db") as store:
        await execute(work, grant=[mail], store=store, id="r-1")

asyncio.run(main())
'''


@pytest.mark.contract("A90", "W35")
def test_a_set_is_recognised_by_a_process_that_orders_it_otherwise(tmp_path):
    printed = [
        subprocess.check_output(
            [sys.executable, "-c", SETS], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    ]
    assert printed == [[b"mail", b"count"], []]
