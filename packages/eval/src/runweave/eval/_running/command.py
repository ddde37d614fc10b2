"""An outside program as the target: JSON in on stdin, JSON out on stdout."""

import asyncio
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any, cast

import anyio

from runweave.core import InvalidInput, RunweaveError

from .._inputs.calls import Call
from .._inputs.files import parse_object
from .._inputs.validation import require_count
from .target import Result

_FIELDS = {"output", "run_id", "metadata", "cost_usd", "input_tokens", "output_tokens", "calls"}
_REAPING_SECONDS = 5
_DRAINING_SECONDS = 1
_REMEDIES = {
    errno.ENOEXEC: "Put its interpreter first, as in `sh candidate.sh`.",
    errno.ENOENT: "Check its #! line, which must not end in CRLF, or put its interpreter first.",
    **dict.fromkeys([errno.EMFILE, errno.EAGAIN, errno.ENOMEM], "Lower the concurrency."),
}


class CannotStart(InvalidInput):
    """The system would not start the program, so there is no trial to record."""


@dataclass(frozen=True, slots=True)
class Command:
    """A target that starts `argv`, without a shell, once for each trial.

    However the trial ends, the program's whole process group is killed. Its stderr is discarded
    unless `show_stderr` sends it to ours. A program that is not there, or that the system will not
    start, raises `InvalidInput`.
    """

    argv: Sequence[str] = field(repr=False)
    _: KW_ONLY
    max_output_bytes: int = 1 << 20
    show_stderr: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.argv, str) or not self.argv:
            raise InvalidInput("A command is a list of words, such as ['python', 'candidate.py'].")
        object.__setattr__(self, "argv", tuple(map(os.fspath, self.argv)))
        require_count(self.max_output_bytes, "The output limit", 1)
        if shutil.which(self.argv[0]) is None:
            raise InvalidInput(
                f"The candidate {self.argv[0]!r} is not an executable program. Check its path, or "
                "put its interpreter first, as in `python candidate.py`."
            )

    async def __call__(
        self,
        case_id: str,
        input: Any,
        tags: list[str],
        sample_index: int,
        seed: int | None,
        history: Sequence[Any] = (),
        followups: Sequence[Any] = (),
        answers: Mapping[str, Any] | None = None,
    ) -> Result:
        task = {"case_id": case_id, "input": input, "tags": tags}
        more = {"history": history, "followups": followups, "answers": answers}
        task |= {name: value for name, value in more.items() if value}
        if seed is not None:
            task |= {"sample_index": sample_index, "seed": seed}
        return _decode(await self._exchange(json.dumps(task).encode() + b"\n"))

    async def _start(self) -> tuple[asyncio.SubprocessTransport, "_ProcessProtocol"]:
        try:
            return await asyncio.get_running_loop().subprocess_exec(
                lambda: _ProcessProtocol(self.max_output_bytes),
                *self.argv,
                stderr=None if self.show_stderr else subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0, "Check the command.")
            raise CannotStart(
                f"The candidate {self.argv[0]!r} did not start: {error.strerror}. {remedy}"
            ) from error

    async def _exchange(self, request: bytes) -> bytearray:
        with anyio.CancelScope(shield=True):  # or a process might start that nobody ends
            transport, child = await self._start()
        stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        try:
            stdin.write(request)
            stdin.close()
            await child.exited.wait()
            with anyio.move_on_after(_DRAINING_SECONDS):  # a daemon may hold the pipe for ever
                await child.drained.wait()
        finally:
            child.kill()
            if stdin.get_write_buffer_size():
                stdin.abort()
            with anyio.move_on_after(_REAPING_SECONDS, shield=True):
                await child.exited.wait()
            transport.close()
        if len(child.stdout) > self.max_output_bytes:
            raise _failure("output_too_large")
        if code := transport.get_returncode():
            raise _failure(f"exit_{code}" if code > 0 else f"signal_{-code}")
        return child.stdout


class _ProcessProtocol(asyncio.SubprocessProtocol):
    """Tracks a program's exit apart from the end of its output, which children may hold open."""

    def __init__(self, limit: int) -> None:
        self.stdout, self._limit = bytearray(), limit
        self.exited, self.drained = asyncio.Event(), asyncio.Event()
        self._killed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.stdout += data[: self._limit + 1 - len(self.stdout)]
        if len(self.stdout) > self._limit:
            self.kill()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.kill()
        self.exited.set()

    def kill(self) -> None:
        if self._killed:
            return
        self._killed = True
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._transport.kill()
            else:
                os.killpg(self._transport.get_pid(), signal.SIGKILL)


def _failure(kind: str) -> RunweaveError:
    return RunweaveError(f"The candidate failed ({kind}). Show its stderr to see why.", kind=kind)


def _calls(given: object) -> list[Call] | None:
    if given is None:
        return None
    fields = {"name", "arguments", "result"}
    if not isinstance(given, list) or not all(
        isinstance(call, dict) and {"name"} <= call.keys() <= fields for call in given
    ):
        raise InvalidInput("Calls are a list of objects with a name, arguments and a result.")
    return [Call(**call) for call in given]


def _decode(stdout: bytearray) -> Result:
    try:
        reply = parse_object(text := stdout.decode("utf-8-sig"))
    except ValueError:
        raise _failure("invalid_json") from None
    if reply.keys() - _FIELDS:
        raise _failure("unknown_field")
    if "output" not in reply:
        raise _failure("no_output")
    counts = [reply.get("input_tokens"), reply.get("output_tokens")]
    measured, cost = counts != [None, None], reply.get("cost_usd")
    try:
        for count in counts if measured else ():
            require_count(count, "A token count")
        if isinstance(cost, float):  # read the digits as they were written
            cost = json.loads(text, parse_float=Decimal)["cost_usd"]
        tokens = sum(filter(None, counts)) if measured else None
        run_id, calls = reply.get("run_id"), _calls(reply.get("calls"))
        return Result(reply["output"], run_id=run_id, tokens=tokens, cost_usd=cost, calls=calls)
    except (InvalidInput, ArithmeticError):
        raise _failure("invalid_field") from None
