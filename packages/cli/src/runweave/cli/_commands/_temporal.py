"""`runweave worker`, and submitting a run to it for `runweave run --temporal`."""

import asyncio
import logging
import os
import signal
from pathlib import Path
from typing import Any, Unpack

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from runweave.core import JsonObject, Outcome, RunOptions, RunweaveError, Store, Usage
from runweave.ops import InvalidProgram, Program
from runweave.temporal import Remote, SubmitOptions, Worker

from .._terminal._errors import CommandError, UsageError, explain
from .._terminal._output import note
from ._shared._command import DEFAULT_STORE, StoreFlag, Switch, command, open_store
from ._shared._instrumented import Execute, instrumented
from ._shared._run_flags import Options, flag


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

    async def serve(served: _Served) -> None:
        client = await _connect(temporal)
        async with (
            open_store(store, create=True) as opened,
            Worker(
                client,
                opened,
                served,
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
    program = Program.load(file)
    with instrumented(program, otel=otel) as execute:
        asyncio.run(serve(_Served(program, execute)))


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

    def __init__(self, program: Program, execute: Execute) -> None:
        self.name = program.path.stem
        self._program, self._execute = program, execute

    async def run(self, input: JsonObject | None, /, **options: Unpack[RunOptions]) -> Outcome[Any]:
        program = self._program
        try:
            if not isinstance(input, dict | None):
                raise UsageError(f"{program.path.name} takes an object, of its arguments by name.")
            return await self._execute(program.decode(input or {}), **options)
        except Exception as error:
            ours = isinstance(error, RunweaveError | ExceptionGroup)
            if ours and not isinstance(error, InvalidProgram):
                raise
            if os.environ.get("RUNWEAVE_TRACEBACK"):
                logging.getLogger("runweave.temporal").exception("The program raised")
            raise RunweaveError(explain(error, program.path)) from error


async def submit(
    program: Program, values: dict[str, Any], options: Options, id: str, store: Store, by: str
) -> Outcome[Any]:
    """Have a worker run the program; with `--detach` the outcome's status is `submitted`."""
    arguments = _arguments(program, values)
    queue = options.task_queue or program.path.stem
    remote = Remote(await _connect(options.temporal or ""), store, task_queue=queue)
    asked = SubmitOptions(
        id=id,
        budget=options.budget(await remote.budget(id)),
        timeout=options.timeout,
        approved_by=by if options.yes else None,
    )
    if options.detach:
        submitted = await remote.submit(arguments, **asked)
        return Outcome(id=submitted, status="submitted", usage=Usage())
    note(f"Handing {id} to a worker of the task queue {queue}.")
    return await remote.run(arguments, **asked)


def _arguments(program: Program, values: dict[str, Any]) -> JsonObject:
    """Give the values as JSON that means the same to a worker in another folder."""
    values = {name: _absolute(value) for name, value in values.items()}
    arguments = program.encode(values)
    for name, value in program.decode(arguments).items():
        if value != values[name]:
            raise UsageError(
                f"{flag(name)} cannot reach a worker, since it is not stored as it is given. "
                "Have the program read a secret from the worker's environment."
            )
    return arguments


def _absolute(value: Any) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(map(_absolute, value))
    return value.absolute() if isinstance(value, Path) else value


async def _connect(address: str) -> Client:
    """Connect, with the namespace, key and TLS settings that Temporal's own tools would use."""
    if "/" in address or "@" in address or not address.strip():
        raise UsageError("--temporal takes HOST:PORT, such as localhost:7233.")
    try:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = address
        return await Client.connect(**config)
    except (RuntimeError, ValueError) as error:
        raise CommandError(
            f"Temporal cannot be reached at {address}. Check the address, the TEMPORAL_* variables "
            "and that the server is up."
        ) from error
