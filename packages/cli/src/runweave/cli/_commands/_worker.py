"""`runweave worker`."""

import asyncio
import logging
import os
import signal
from pathlib import Path
from typing import Any, Unpack

from runweave.core import JsonObject, Outcome, RunOptions, RunweaveError
from runweave.ops import InvalidProgram, Program
from runweave.temporal import Worker

from .._terminal._errors import UsageError, explain
from .._terminal._output import note
from ._shared._command import DEFAULT_STORE, StoreFlag, Switch, command, open_store
from ._shared._otel import traced
from ._shared._running import reporting_causes
from ._shared._temporal import connect


@command("worker", example="runweave worker refund.py --temporal localhost:7233")
def worker(
    file: Path,
    /,
    *,
    temporal: str,
    store: StoreFlag = DEFAULT_STORE,
    task_queue: str | None = None,
    concurrency: int = 100,
    lease: float = 30,
    grace: float = 20,
    otel: Switch = False,
) -> None:
    """Serve a program: do the runs that `runweave run --temporal` submits, until stopped.

    Args:
        file: A program, as for `runweave run`.
        temporal: The Temporal server, as HOST:PORT.
        task_queue: By default the file's name without `.py`.
        concurrency: The most runs that work at once. One that waits does not count.
        lease: The seconds of silence after which another worker takes over a run.
        grace: The seconds that runs get to end after Ctrl-C or SIGTERM.
        otel: Export traces and metrics by OTLP, as the OTEL_* variables say.
    """
    if not (concurrency >= 1 and 1 <= lease <= 86_400 and 0 <= grace <= 86_400):
        raise UsageError("--concurrency takes 1 or more, --lease 1 to 86400, --grace 0 to 86400.")

    async def serve(program: Program) -> None:
        client = await connect(temporal)
        async with (
            open_store(store, create=True) as opened,
            Worker(
                client,
                opened,
                _Served(program),
                task_queue=task_queue,
                concurrency=concurrency,
                lease=lease,
                grace=grace,
            ) as serving,
        ):
            await _until_stopped(f"Serving {file.name} on the task queue {serving.task_queue}.")

    log = logging.getLogger("runweave.temporal")
    log.handlers, log.propagate = [_LogToStderr()], False
    log.setLevel(logging.INFO)
    with traced(Program.load(file), otel) as program:
        asyncio.run(serve(program))


async def _until_stopped(ready: str) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def stopping(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stopping)
    note(ready)
    await stop.wait()
    note("Stopping, once the runs under way have ended. Ctrl-C stops at once.")


class _LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))


class _Served:
    """Lets a worker run a program, with the error messages of `runweave run`."""

    def __init__(self, program: Program) -> None:
        self.name = program.path.stem
        self._program = reporting_causes(program)

    async def run(self, input: JsonObject | None, /, **options: Unpack[RunOptions]) -> Outcome[Any]:
        program = self._program
        try:
            if not isinstance(input, dict | None):
                raise UsageError(f"{program.path.name} takes an object, of its arguments by name.")
            return await program.execute(program.decode(input or {}), **options)
        except Exception as error:
            if isinstance(error, RunweaveError | ExceptionGroup) and not isinstance(
                error, InvalidProgram
            ):
                raise
            if os.environ.get("RUNWEAVE_TRACEBACK"):
                logging.getLogger("runweave.temporal").exception("The program raised")
            raise RunweaveError(explain(error, program.path)) from error
