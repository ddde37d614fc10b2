"""`runweave mcp` and the examples, in processes of their own."""

import json
import subprocess
import sys

import mcp
import pytest

from runweave import Agent
from runweave.effect import Inbox, list_effects
from runweave.mcp import AuthenticationError, Client, Stdio
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel
from tests.cli.driver import COMMAND, finish, runweave, start
from tests.mcp.support import HERE, WRITE, call, rogue_command

pytestmark = pytest.mark.slow

EXAMPLES = HERE.parents[1] / "examples"
PROGRAM = '''
import os, signal
from runweave import Agent, tool
from runweave.testkit import ScriptedModel

print("loading")

@tool(effect="destructive")
async def wipe() -> str:
    """Delete everything."""
    return "wiped"

@tool(effect="non_idempotent_write")
async def pay() -> None:
    """Pay, and die."""
    print("paid", file=open("payments", "a"), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

helper = Agent("helper", ScriptedModel("Hello."))
'''


def serve(folder, *arguments):
    (folder / "bank.py").write_text(PROGRAM)
    command = Stdio(COMMAND[0], [*COMMAND[1:], "mcp", "serve", "bank.py", *arguments], cwd=folder)
    return Client("bank", command, timeout=120)


def test_the_client_example_uses_the_server_example():
    out = subprocess.check_output([sys.executable, EXAMPLES / "mcp_client.py"], text=True)

    assert out.splitlines() == ["I have made a note of it.", "Call the plumber."]


async def test_the_plain_sdk_client_uses_the_command_on_stdio(tmp_path):
    args = [*COMMAND[1:], "mcp", "serve", str(EXAMPLES / "mcp_server.py")]
    server = mcp.StdioServerParameters(command=COMMAND[0], args=args, cwd=tmp_path)
    async with mcp.Client(server) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["save", "search"]
        await client.call_tool("save", {"title": "a", "text": "Tea"})
        assert (await client.read_resource("notes://a")).contents[0].text == "Tea"


@pytest.mark.contract("P7", "P13")
async def test_a_server_killed_in_a_write_leaves_it_in_doubt_on_both_sides(tmp_path):
    model = ScriptedModel().queue_call("bank__pay", {})
    async with serve(tmp_path) as bank, SqliteStore(tmp_path / "client.db") as store:
        assert [tool.name for tool in await bank.list_tools()] == ["pay", "wipe"]
        assert (await call(bank, "wipe")).is_error
        agent = Agent("payer", model, tools=await bank.tools("pay", **WRITE))
        for _ in range(2):
            assert (await agent.run("Pay", store=store, id="bill")).status == "waiting"
        assert [(i.kind, i.subject) for i in await Inbox(store).items()] == [
            ("in_doubt", "bank/pay")
        ]

    assert (tmp_path / "payments").read_text() == "paid\n"
    async with SqliteStore(tmp_path / ".runweave" / "store.db") as store:
        ids = [header.root for header in await store.headers(kind="effects", status="open")]
        assert [e.state for id in ids for e in await list_effects(store, id)] == ["started"]


async def test_names_choose_what_is_served_and_flags_set_the_terms(tmp_path):
    async with serve(tmp_path, "wipe", "helper", "--yes", "--max-calls", "2") as bank:
        assert [tool.name for tool in await bank.list_tools()] == ["helper", "wipe"]
        assert (await call(bank, "helper", input="Hi")).content == ("Hello.",)
        assert (await call(bank, "wipe")).content == ("wiped",)
        assert (await call(bank, "wipe")).is_error

    assert "loading" in bank.stderr


@pytest.mark.contract("K96")
async def test_a_restart_keeps_a_limit_until_a_flag_lifts_it(tmp_path):
    refused = []
    for flags in (["--max-calls=1"], ["--max-tokens=9"], ["--max-calls=unlimited"]):
        async with serve(tmp_path, "wipe", "--yes", "--id=bank", *flags) as bank:
            refused.append((await call(bank, "wipe")).is_error)

    assert refused == [False, True, False]


async def test_serving_http_needs_the_token_and_ends_on_sigterm(tmp_path):
    flags, env = ["--token-env", "TOKEN"], {"TOKEN": "t0ken"}
    file = EXAMPLES / "mcp_server.py"
    process = start("mcp", "serve", file, "--http", "--port", 0, *flags, cwd=tmp_path, env=env)
    try:
        url = process.stderr.readline().split()[-1]
        with pytest.raises(AuthenticationError):
            await Client("notes", url).__aenter__()
        listed = runweave("mcp", "list", url, *flags, cwd=tmp_path, env=env)
    finally:
        process.terminate()

    assert listed.out.splitlines() == [
        "KIND\tNAME\tDESCRIPTION",
        "tool\tsave\tSave a note, replacing any with that title.",
        "tool\tsearch\tGive the titles of the notes that hold a word.",
        "template\tnotes://{title}\tOne note.",
        "prompt\ttidy\tAsk for a note to be rewritten.",
    ]
    assert finish(process).code == 0


def test_an_empty_token_variable_does_not_open_the_server(tmp_path):
    flags = ["--http", "--port", 0, "--token-env", ""]
    process = start("mcp", "serve", EXAMPLES / "mcp_server.py", *flags, cwd=tmp_path)
    said = process.stderr.readline()
    process.terminate()
    finish(process)

    assert "--token-env takes the name" in said


def test_serving_stdio_ends_on_sigterm_with_its_input_still_open(tmp_path):
    command = [*COMMAND, "mcp", "serve", EXAMPLES / "mcp_server.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, bufsize=0, **pipes) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        assert json.loads(process.stdout.readline())["id"] == 1
        process.terminate()
        assert process.wait(60) == 0


def test_listing_a_config_goes_on_past_a_server_that_fails(tmp_path):
    servers = {
        name: {"command": sys.executable, "args": rogue_command(tmp_path, quirk)[1:]}
        for name, quirk in [("broken", "crashes"), ("sound", "bare")]
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))

    listed = runweave("mcp", "list", "mcp.json", "--json", cwd=tmp_path)

    assert (listed.code, list(listed.json)) == (1, ["sound"])
    assert listed.json["sound"]["tools"][0]["name"] == "act"
    assert "'broken' exited with status 1" in listed.err
    assert "No API key was given." in listed.err


def test_listing_a_command_passes_its_flags_on(tmp_path):
    listed = runweave("mcp", "list", "--", *rogue_command(tmp_path, "bare"), cwd=tmp_path)

    assert (listed.code, listed.out.splitlines()[2]) == (0, "tool\tfiles.read\tRead.")
