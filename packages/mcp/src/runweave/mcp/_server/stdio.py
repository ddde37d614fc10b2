"""Serving on this process's standard input and output."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, redirect_stdout, suppress
from typing import Any, BinaryIO

from mcp.server.stdio import stdio_server

from .._protocol.errors import MAX_MESSAGE, oversized
from .digits import with_digits


@asynccontextmanager
async def open_server_stdio() -> AsyncIterator[Any]:
    """Use this process's stdin and stdout for the protocol. Anything printed goes to stderr."""
    sys.stdout.flush()
    source = open(os.dup(0), "rb")  # noqa: SIM115 (the reading thread closes it)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)  # or a tool's child process could read our requests
    lines: Any = _lines(source)
    async with aclosing(lines), stdio_server(stdin=lines) as streams:
        with redirect_stdout(sys.stderr):
            yield streams


async def _lines(source: BinaryIO) -> AsyncGenerator[bytes, None]:
    """Read in a daemon thread, since the SDK's reader can be neither cancelled nor limited."""
    loop, room = asyncio.get_running_loop(), threading.Semaphore()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        line = b"\n"
        with source, suppress(RuntimeError):  # the loop has closed
            while line and room.acquire():
                line = b""
                with suppress(OSError):
                    line = source.readline(MAX_MESSAGE + 1)
                loop.call_soon_threadsafe(lines.put_nowait, line)

    threading.Thread(target=read, name="mcp-stdin", daemon=True).start()
    while line := await lines.get():
        if len(line) > MAX_MESSAGE:
            raise oversized("The MCP client")
        room.release()
        yield with_digits(line)
