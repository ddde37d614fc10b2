"""Connecting to Temporal, and submitting a run for `runweave run --temporal`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from runweave.core import JsonObject, Outcome, Store, Usage
from runweave.ops import Program
from runweave.temporal import Remote, SubmitOptions

from ..._terminal._errors import CommandError, UsageError
from ..._terminal._output import note
from ._running import Options, flag


async def submit(
    program: Program, values: Mapping[str, Any], options: Options, id: str, store: Store, by: str
) -> Outcome[Any]:
    """Have a worker run the program; with `--detach` the outcome's status is `submitted`."""
    arguments = _arguments(program, values)
    queue = options.task_queue or program.path.stem
    remote = Remote(await connect(options.temporal or ""), store, task_queue=queue)
    asked = SubmitOptions(
        id=id,
        budget=options.budget(await remote.budget(id)),
        timeout=options.timeout,
        approved_by=by if options.yes else None,
    )
    if options.detach:
        return Outcome(
            id=await remote.submit(arguments, **asked), status="submitted", usage=Usage()
        )
    note(f"Handing {id} to a worker of the task queue {queue}.")
    return await remote.run(arguments, **asked)


def _arguments(program: Program, values: Mapping[str, Any]) -> JsonObject:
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


async def connect(address: str) -> Client:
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
