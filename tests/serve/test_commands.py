"""`runweave serve` and `runweave chat`, as processes."""

import re
import signal
import subprocess
from functools import partial
from pathlib import Path

import httpx
import pytest

from runweave.cli._commands._shared._service_file import working_service
from tests.cli.driver import COMMAND, cli, environment
from tests.ports import free_port
from tests.serve.hosting import CHAT, Reader, bearer
from tests.serve.processes import dictated_model, running

__all__ = ["cli"]
DESK = Path(__file__).parents[2] / "examples" / "support_desk.py"
SEVERAL = """
from runweave import Agent, Run
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow

first, second = (Agent(name, ScriptedModel("Hi")) for name in ("one", "two"))

async def double(run: Run, number: int) -> int:
    return 2 * number

async def helper(text: str) -> str:
    return text.upper()

shout = Workflow("shout", helper)

async def main(run: Run, name: str) -> str:
    return f"Hello, {name}"
"""


@pytest.mark.slow
@pytest.mark.contract("H50")
def test_a_files_programs_are_served_to_the_token_that_is_printed(tmp_path):
    (tmp_path / "shop.py").write_text(SEVERAL)
    command = *COMMAND, "serve", "shop.py", "--port", 0, "--store", "s.db"
    with running(*command, cwd=tmp_path, ready="http://", RUNWEAVE_TOKEN="") as server:
        token, url = re.search(r"TOKEN=(\S+)\n(http://127.0.0.1:\d+)", server.printed).groups()
        with httpx.Client(base_url=url, headers=bearer(token), timeout=60) as http:
            assert http.get("/v1/inbox", headers=bearer("guess")).status_code == 401
            assert http.get("/v1/programs").json() == {
                "agents": ["one", "two"],
                "programs": ["double", "one", "shop", "shout", "two"],
            }
            http.post("/v1/programs/shop/runs", json={"id": "r", "input": {"name": "Ada"}})
            assert http.get("/v1/runs/r?wait=60").json()["output"] == "Hello, Ada"
            http.post("/v1/programs/shout/runs", json={"id": "w", "input": "hi"})
            assert http.get("/v1/runs/w?wait=60").json()["output"] == "HI"

            with http.stream("GET", "/v1/agents/one/conversations/c/events") as stream:
                server.send_signal(signal.SIGTERM)
                stream.read()  # which ends, and is not cut off
        assert server.wait(60) == 0 and "Traceback" not in server.stdout.read()


@pytest.mark.contract("H50", "H51")
@pytest.mark.parametrize(
    ("file", "main"), [("shop", "shop"), *((n, f"{n}.main") for n in ("one", "shout", "double"))]
)
async def test_main_gives_way_to_what_has_the_files_name(tmp_path, file, main):
    (path := tmp_path / f"{file}.py").write_text(SEVERAL)
    async with working_service(path, str(tmp_path / "s.db"), None) as service:
        assert {*service.programs} == {"one", "two", "shout", "double", main}
        run = await service.start(main, {"name": "Ada"})
        assert (await run.result()).output == "Hello, Ada"
        chat = service.conversation("one", "c")
        assert (await chat.reply(await chat.send("Hello"))).text == "Hi"


@pytest.mark.slow
@pytest.mark.contract("H4", "H50")
async def test_a_reader_comes_back_after_a_kill_and_is_told_to_drop_the_lost_text(tmp_path):
    port = free_port()
    command = *COMMAND, "serve", DESK, "--port", port, "--model", "openai-chat:m"
    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}", headers=bearer("secret"), timeout=60
    ) as http:
        with dictated_model() as (env, calls):
            start = partial(running, *command, cwd=tmp_path, ready="http://", **env)
            with start(RUNWEAVE_TOKEN="secret") as server:
                await http.post(f"{CHAT}/messages", json={"id": "m1", "text": "Hi"})
                calls.get(timeout=60).put("Lost")
                async with http.stream("GET", f"{CHAT}/events") as stream:
                    await (before := Reader(stream)).until("text_added")
                    server.kill()
            with start(RUNWEAVE_TOKEN="secret") as server:
                last = {"Last-Event-ID": before.last_id}
                async with http.stream("GET", f"{CHAT}/events", headers=last) as stream:
                    await http.post(f"{CHAT}/messages", json={"id": "m1", "text": "Hi"})
                    (words := calls.get(timeout=60)).put("Kept")
                    words.put(None)
                    await (after := Reader(stream)).until("reply_ended")
                assert "secret" not in server.printed

    assert [(each["type"], each.get("text")) for each in before.events + after.events] == [
        ("message_received", "Hi"),
        ("reply_started", None),
        ("text_added", "Lost"),
        ("text_dropped", None),
        ("text_added", "Kept"),
        ("reply_ended", "Kept"),
    ]


@pytest.mark.slow
@pytest.mark.contract("H51")
def test_a_chat_goes_on_past_an_approval_which_a_later_one_answers(tmp_path):
    def chat(lines):
        command = [*COMMAND, "chat", DESK, "--id", "c"]
        options = {"cwd": tmp_path, "env": environment(), "capture_output": True, "timeout": 120}
        return subprocess.run(command, input=lines.encode(), **options)

    first = chat("Refund order 7\r\n\r\nAny news? \x1b[2J\r\n")
    assert first.returncode == 3 and b'Approve refund {"order": "7"}' in first.stderr
    assert first.stdout.count(b"\n") == 2 and b"Paying" not in first.stdout

    second = chat("y")
    assert second.returncode == 0 and b"> Refund order 7\n" in second.stdout
    assert second.stdout.endswith(b"Paying back order 7\nOrder 7 is refunded.\n")
    assert b"\x1b" not in second.stdout
    refused = chat("Refund order 8\nno\n")
    assert refused.returncode == 0 and b"Paying back order 8" not in refused.stdout


@pytest.mark.contract("H50", "H51")
@pytest.mark.parametrize(
    ("source", "arguments", "error"),
    [
        ("x = 1", ["serve", "--port", 0], "nothing to serve"),
        (SEVERAL, ["serve", "--port", 70_000], "--port"),
        (SEVERAL, ["chat"], "--agent: one, two"),
        (
            "import runweave, runweave.service as s\nservice = s.Service(runweave.MemoryStore())",
            ["serve", "--port", 0, "--store", "other.db"],
            "makes a `Service`",
        ),
    ],
    ids=["empty", "port", "two agents", "own service"],
)
def test_wrong_usage_names_the_way_out(cli, source, arguments, error):
    Path("app.py").write_text(source)
    done = cli(arguments[0], "app.py", *arguments[1:])
    assert done.code == 2 and error in done.err
