"""Programs that others wrote: the conformance suite and the reference servers, from npm."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from runweave import Agent
from runweave.core import MemoryStore, Run, digest
from runweave.effect import Inbox
from runweave.mcp import Client, Notice, Sampling, Server
from runweave.model import Image
from runweave.testkit import ScriptedModel
from tests.mcp.conformance import FIXTURES
from tests.mcp.support import HERE, READ, call

pytestmark = pytest.mark.live

PACKAGES = [
    "@modelcontextprotocol/conformance@0.1.16",
    "@modelcontextprotocol/server-everything@2026.8.31",
    "@modelcontextprotocol/server-filesystem@2026.8.31",
]
REQUIRED = """
server-initialize ping completion-complete tools-list tools-call-simple-text tools-call-image
tools-call-audio tools-call-embedded-resource tools-call-mixed-content tools-call-error
tools-call-with-progress tools-call-sampling resources-list resources-read-text
resources-read-binary resources-templates-read resources-subscribe resources-unsubscribe
prompts-list prompts-get-simple prompts-get-with-args prompts-get-embedded-resource
prompts-get-with-image server-sse-multiple-streams dns-rebinding-protection
"""


@pytest.fixture(scope="session")
def node():
    """Give the command for one of the packages, installing them once into the user's cache."""
    found = shutil.which("node") and shutil.which("npm")
    if not found or int(subprocess.check_output(["node", "-v"]).split(b".")[0][1:]) < 22:
        give_up = pytest.fail if "RUNWEAVE_TOOLS" in os.environ else pytest.skip  # as in .ci/run
        give_up("no Node 22: .ci/servers installs it")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "runweave-tests")
    folder = cache / f"npm-{digest(PACKAGES)[:12]}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        fresh = tempfile.mkdtemp(dir=cache)
        flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", "--prefix", fresh, *flags, *PACKAGES], check=True)
        with suppress(OSError):  # another process was faster
            os.rename(fresh, folder)
    scope = folder / "node_modules" / "@modelcontextprotocol"
    return lambda name: ["node", str(scope / name / "dist" / "index.js")]


async def conformance(node, folder, *arguments):
    command = [*node("conformance"), *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 150}
    done = await asyncio.to_thread(subprocess.run, command, cwd=folder, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.contract("P35", "P36", "P37", "P38")
async def test_our_server_passes_the_conformance_suite(node, tmp_path):
    async with (
        Run(grant=FIXTURES) as run,
        Server("fixtures", FIXTURES, run=run).serve_http(origins=["http://127.0.0.1:*"]) as url,
    ):
        expected = HERE / "expected.yml"
        out = await conformance(
            node, tmp_path, "server", "--url", url, "--expected-failures", expected
        )

    assert set(re.findall(r"✓ (\S+): [1-9]\d* passed, 0 failed", out)) == set(REQUIRED.split())


@pytest.mark.contract("P34", "P35", "P39")
@pytest.mark.parametrize("scenario", ["initialize", "tools_call", "sse-retry"])
async def test_our_client_passes_the_conformance_suite(node, tmp_path, scenario):
    command = shlex.join([sys.executable, str(HERE / "conformance.py")])
    options = ["--command", command, "--scenario", scenario, "--timeout", 120_000]

    out = await conformance(node, tmp_path, "client", *options)

    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", out), out


@pytest.mark.contract("P10", "P11")
async def test_an_agent_edits_files_through_the_reference_server(node, tmp_path):
    (tmp_path / "todo.txt").write_text("Buy milk.")
    model, store = ScriptedModel(), MemoryStore()
    model.queue_call("files__read_text_file", {"path": str(tmp_path / "todo.txt")})
    model.queue_call("files__write_file", {"path": str(tmp_path / "done.txt"), "content": "Milk."})
    model.queue_text("Done.")

    async def work():
        async with Client("files", [*node("server-filesystem"), tmp_path], timeout=120) as files:
            tools = await files.tools("read_*", "list_*", **READ)
            tools += await files.tools("write_file", effect="destructive", risk="high")
            return await Agent("clerk", model, tools=tools).run("Go", store=store, id="chores")

    [approval] = (await work()).inbox
    assert not (tmp_path / "done.txt").exists()
    await Inbox(store).answer(approval.id, "yes")

    assert (await work()).output == "Done."
    assert (tmp_path / "done.txt").read_text() == "Milk."
    assert "Buy milk." in model.requests[1].messages[-1].content[0].text


@pytest.mark.contract("P12", "P22", "P25", "P26", "F45")
async def test_an_agent_and_its_host_use_the_everything_server(node):
    async def accept(*_):
        return True

    model = ScriptedModel().queue_call("all__get-sum", {"a": 2, "b": 3})
    model.queue_call("all__get-tiny-image", {}).queue_text("Done.")
    async with Run() as run:
        lent = ScriptedModel("A borrowed answer.")
        terms = Sampling(lent, run=run, review_request=accept, review_response=accept)
        async with Client("all", node("server-everything"), sampling=terms, timeout=120) as client:
            assert len(await client.tools(**READ)) > 10  # every schema can be imported
            tools = await client.tools("get-sum", "get-tiny-image", **READ)
            await Agent("tester", model, tools=tools).run("Go")

            weather = await call(client, "get-structured-content", location="Chicago")
            assert "temperature" in weather.output
            sampled = await call(client, "trigger-sampling-request", prompt="Hi")
            assert "A borrowed answer." in sampled.content[0]
            uri = (await client.list_resources())[0].uri
            assert (await client.read(uri))[0].data
            assert await client.list_resource_templates()
            assert "Oslo" in (await client.prompt("args-prompt", {"city": "Oslo"}))[0].text
            found = await client.complete("completable-prompt", "department", "E")
            assert found.values == ["Engineering"]
            async with client.subscribe(uri) as notices:
                await call(client, "toggle-subscriber-updates")
                assert await anext(notices) == Notice("resource", uri)

    added, drawn = (m.content[0] for m in model.requests[-1].messages if m.role == "tool")
    assert "5" in added.text
    assert any(isinstance(part, Image) for part in drawn.content)
