"""The stdio transport: runs a server as a child process.

The SDK's client reads lines of any length, and leaves a server's child processes running when it
exits. This one limits the length and kills those processes. The framing is the same.
"""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from mcp import types
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.shared.message import SessionMessage
from runweave.core import InvalidInput

from .._protocol.errors import MAX_MESSAGE, McpError, McpProtocolError, McpTransportError, oversized

_GRACE = 2.0
_STDERR_KEPT = 8 << 10
_CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)


@dataclass(frozen=True, slots=True)
class Stdio:
    """A server to start as a child process, with no shell.

    Beside `env`, it inherits only HOME, LOGNAME, PATH, SHELL, TERM and USER.
    """

    command: str
    args: Sequence[str] = field(default=(), repr=False)
    _: KW_ONLY
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not self.command or isinstance(self.args, str):
            raise InvalidInput("Give a program and a list of arguments: Stdio('node', ['a.js']).")
        values = (self.command, *self.args, *self.env, *self.env.values())
        if not all(isinstance(value, str | os.PathLike) for value in values):
            raise InvalidInput("A server's arguments and variables are strings. Check each is set.")


@asynccontextmanager
async def open_stdio(
    target: Stdio, peer: str, end: Callable[[McpError], None], stderr: bytearray
) -> AsyncIterator[Any]:
    """Run the server during the block. If the connection breaks, call `end` with the error."""
    if sys.platform == "win32":  # process trees there need the SDK's job objects
        cwd = os.fspath(target.cwd) if target.cwd else None
        args, env = list(target.args), dict(target.env)
        parameters = StdioServerParameters(command=target.command, args=args, env=env, cwd=cwd)
        async with stdio_client(parameters) as streams:
            yield streams
        return
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
    # With room to spare, cancelling a call never waits for a server that has stopped reading.
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](1024)
    with deliver, incoming, outgoing, unsent:
        process = await _start(target, peer)
        assert process.stdin and process.stdout and process.stderr
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_listen, process, deliver, peer, end)
            tasks.start_soon(_write, process.stdin, unsent)
            tasks.start_soon(_keep_tail, process.stderr, stderr)
            tasks.start_soon(_reap, process)
            try:
                yield incoming, outgoing
            finally:
                outgoing.close()
                incoming.close()
                await _stop(process)
                tasks.cancel_scope.cancel()


async def _start(target: Stdio, peer: str) -> Process:
    env = get_default_environment() | dict(target.env)
    try:
        return await anyio.open_process(
            [target.command, *target.args], env=env, cwd=target.cwd, start_new_session=True
        )
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it has an illegal character"
        raise McpTransportError(
            f"{peer} could not be started with {target.command!r}: {reason}. Check the command, "
            "PATH and the working folder."
        ) from None


async def _listen(
    process: Process,
    deliver: MemoryObjectSendStream[SessionMessage],
    peer: str,
    end: Callable[[McpError], None],
) -> None:
    assert process.stdout
    with deliver:
        error = await _relay(process.stdout, deliver, peer) or await _exit_error(process, peer)
        if deliver.statistics().open_receive_streams:  # otherwise we closed it ourselves
            end(error)
    await _keep_tail(process.stdout, bytearray())  # a server that is stuck writing cannot exit


async def _relay(
    stdout: ByteReceiveStream, deliver: MemoryObjectSendStream[SessionMessage], peer: str
) -> McpError | None:
    lines = BufferedByteReceiveStream(stdout)
    try:
        while len(line := await lines.receive_until(b"\n", MAX_MESSAGE)) <= MAX_MESSAGE:
            # Many servers print a banner or a log line here, and clients are expected to cope.
            if line.lstrip().startswith(b"{") and b'"jsonrpc"' in line:
                message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                await deliver.send(SessionMessage(message))
    except anyio.DelimiterNotFound:
        pass
    except ValueError:
        return McpProtocolError(f"{peer} sent a line that is not a JSON-RPC message. Mend it.")
    except (anyio.IncompleteRead, *_CLOSED):
        return None
    return oversized(peer)


async def _exit_error(process: Process, peer: str) -> McpError:
    await _exit(process, 0.5)
    code = process.returncode
    fate = "closed its output" if code is None else f"exited with status {code}"
    return McpTransportError(f"{peer} {fate}. What it wrote to stderr may say why.")


async def _write(stdin: ByteSendStream, unsent: MemoryObjectReceiveStream[SessionMessage]) -> None:
    with suppress(*_CLOSED):
        async for item in unsent:
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            await stdin.send(line.encode() + b"\n")
        await stdin.aclose()


async def _keep_tail(stream: ByteReceiveStream, tail: bytearray) -> None:
    with anyio.CancelScope(shield=True), suppress(*_CLOSED):
        async for chunk in stream:
            tail += chunk
            del tail[:-_STDERR_KEPT]


async def _reap(process: Process) -> None:
    """Once the server is gone, end the children that could hold its output open."""
    while process.returncode is None:
        await anyio.sleep(0.25)
    _signal(process, signal.SIGKILL)
    await anyio.sleep(_GRACE)  # to read its last output; then only a daemon holds the pipe
    assert process.stdout
    await process.stdout.aclose()


async def _stop(process: Process) -> None:
    """Let the server see its input close, then terminate its process group, then kill it."""
    has_time = anyio.current_effective_deadline() > anyio.current_time()
    with anyio.CancelScope(shield=True):
        try:
            await _exit(process, _GRACE if has_time else 0)
            _signal(process, signal.SIGTERM)
            await _exit(process, _GRACE)
        finally:
            _signal(process, signal.SIGKILL)
            await _exit(process, _GRACE)
            with anyio.move_on_after(_GRACE):
                await process.aclose()


async def _exit(process: Process, seconds: float) -> None:
    # `Process.wait` may also wait for the pipes, which a grandchild can hold.
    with anyio.move_on_after(seconds):
        while process.returncode is None:
            await anyio.sleep(0.01)


def _signal(process: Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
