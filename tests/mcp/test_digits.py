"""A long number keeps its digits on its way to a served tool, and back from a server."""

import json
import subprocess
import sys
from decimal import Decimal

import httpx
import pytest

from runweave.core import Run
from runweave.mcp import Server
from runweave.tool import ToolOutput, tool
from tests.mcp.support import HERE, call, serving

LONG = "1.123456789012345678"
VERSION = "2025-06-18"
CLIENT = {
    "protocolVersion": VERSION,
    "capabilities": {},
    "clientInfo": {"name": "c", "version": "1"},
}
HELLO = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": CLIENT})
READY = json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"})
CALL = (
    '{"jsonrpc": "2.0", "id": 2, "method": "tools/call", '
    f'"params": {{"name": "send", "arguments": {{"amount": {LONG}}}}}}}'
)
SERVE = """
import asyncio
from tests.mcp.test_digits import Run, Server, send

async def main():
    async with Run(grant=[send]) as run:
        await Server("test", [send], run=run).serve_stdio()

asyncio.run(main())
"""
pytestmark = pytest.mark.contract("A93")


@tool(effect="read_only")
async def send(amount: Decimal) -> str:
    """Send."""
    return f"sent {amount}"


async def test_over_http():
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    async with (
        Run(grant=[send]) as run,
        Server("test", [send], run=run).serve_http() as url,
        httpx.AsyncClient(headers=headers, trust_env=False) as client,
    ):
        for message in (HELLO, READY, CALL):
            reply = await client.post(url, content=message)
            if session := reply.headers.get("mcp-session-id"):
                client.headers.update({"mcp-session-id": session, "mcp-protocol-version": VERSION})

    assert f"sent {LONG}" in reply.text


def test_over_stdio():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVE], cwd=HERE.parent.parent, **pipes) as server:
        for lines in ([HELLO], [READY, CALL]):
            print(*lines, sep="\n", file=server.stdin, flush=True)
            reply = server.stdout.readline()
        server.stdin.close()

    assert f"sent {LONG}" in reply


async def test_a_results_text_is_kept_where_it_has_more_digits_than_its_data():
    @tool(effect="read_only")
    async def owed() -> ToolOutput:
        """Say what is owed."""
        return ToolOutput({"amount": float(LONG)}, content=[f'{{"amount": {LONG}}}'])

    async with serving(owed) as (client, _):
        assert LONG in (await call(client, "owed")).content[0]
