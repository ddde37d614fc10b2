"""What the MCP tests share."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import uvicorn

from runweave.core import Run
from runweave.mcp import Client, Server
from tests.mcp import rogue

HERE = Path(__file__).parent
MODES = ["auto", "legacy"]
READ = {"effect": "read_only", "risk": "low"}
WRITE = {"effect": "non_idempotent_write", "risk": "high"}


async def call(client, name, /, timeout=None, **arguments):
    """Import one tool as a read, and run it."""
    [tool] = await client.tools(name, **READ)
    async with Run(grant=[tool], timeout=timeout) as run:
        return await tool.run(arguments, run=run)


@asynccontextmanager
async def serving(*offers, mode="auto", sampling=None, **options):
    """Give a client of an in-process server, and the server's run."""
    async with Run(grant=offers, **options) as run:
        server = Server("test", offers, run=run)
        async with Client("test", server, mode=mode, sampling=sampling) as client:
            yield client, run


def rogue_command(folder, *quirks):
    return [sys.executable, "-IS", str(HERE / "rogue.py"), str(folder), *quirks]


def received(folder, method):
    """The requests of one method that the rogue server has had."""
    messages = map(json.loads, (folder / "received").read_text().splitlines())
    return [message for message in messages if message.get("method") == method]


def survivors(folder):
    """The rogue server's processes that still run."""
    pids = (folder / "pids").read_text().split()
    listed = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True)
    return [state for state in listed.stdout.split() if not state.startswith(b"Z")]


@contextmanager
def no_task_left():
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() <= before


@contextmanager
def rogue_http(intercept=lambda message, handler: False):
    """Serve the rogue over HTTP. `intercept` may answer a request itself, by `handler.reply`."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            seen.append(message.get("method"))
            with suppress(ConnectionError):
                if not intercept(message, self):
                    answer = rogue.answer(message, ())
                    self.reply(200 if answer else 202, json.dumps(answer) if answer else "")

        def do_GET(self):
            intercept({"method": "GET"}, self)

        def reply(self, status, body="", media_type="application/json", headers=()):
            self.send_response(status)
            for name, value in [("content-type", media_type), *headers]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())
            return True

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}/mcp", seen
        try:
            yield server
        finally:
            server.shutdown()


@asynccontextmanager
async def plain_http(sdk_server):
    """Serve a server that was written with the SDK alone."""
    async with hosted(sdk_server.streamable_http_app(), lifespan="on") as url:
        yield f"{url}/mcp"


@asynccontextmanager
async def hosted(app, lifespan="off"):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan=lifespan, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as bound:
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        task = asyncio.create_task(server.serve([bound]))
        try:
            yield f"http://127.0.0.1:{bound.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task
