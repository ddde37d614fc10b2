"""A file that makes a `Service`, which commands take in place of a program."""

import inspect
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from runweave.agent import Agent
from runweave.core import Run
from runweave.core.store import GroupStore
from runweave.ops import Program
from runweave.ops.extend import import_file
from runweave.service import Service

from ..._terminal._errors import UsageError
from ._command import DEFAULT_STORE, open_store
from ._working import Served

_LEASE = 10.0  # shorter than a worker's, since somebody is watching the reply


def service_in(module: ModuleType, file: Path) -> Service | None:
    """Give the service that an imported file has at its top level, if it has one."""
    services = {each for each in vars(module).values() if isinstance(each, Service)}
    if len(services) > 1:
        raise UsageError(f"{file} has {len(services)} services. Give the command a file with one.")
    service = services.pop() if services else None
    if service and "RUNWEAVE_KEY" in os.environ and isinstance(service.store, GroupStore):
        raise UsageError(
            f"RUNWEAVE_KEY is set, but the `Service` of {file} has a store that does not use "
            "it. Give it `EncryptedStore(store, os.environ['RUNWEAVE_KEY'])`."
        )
    return service


@asynccontextmanager
async def working_service(
    file: Path, store: str, model: str | None, lease: float | None = None, keep_errors: bool = True
) -> AsyncIterator[Service]:
    """Open a file's own service, or else one of all the agents and programs at its top level."""
    module = import_file(file)
    if service := service_in(module, file):
        if (store, model, lease, keep_errors) != (DEFAULT_STORE, None, None, True):
            raise UsageError(
                f"{file} makes a `Service`, so set its store, model and options there."
            )
        async with service.as_worker():
            yield service
        return
    programs = _programs_in(module, file, model)
    async with (
        open_store(store, create=True) as opened,
        Service(opened, programs, lease=lease or _LEASE, keep_errors=keep_errors) as service,
    ):
        yield service


def _programs_in(module: ModuleType, file: Path, model: str | None) -> list[Any]:
    found: list[Any] = []
    for name, each in vars(module).items():
        if name.startswith("_") or any(each is other for other in found):
            continue
        if isinstance(each, Agent) or type(each).__module__.startswith("runweave.workflow."):
            found += [each] if hasattr(each, "run") else []
        elif _takes_a_run(each) and each.__module__ == module.__name__:
            if name == "main":
                program = Program.of(module, file)
                each = Served(program, program.execute)
            found.append(each)
    if not found:
        raise UsageError(
            f"{file} has nothing to serve. Give it an `Agent`, a workflow, a `Service` or "
            "`async def main(run: Run, ...)` at its top level."
        )
    names = [getattr(each, "name", None) or each.__name__ for each in found]
    for each in found:
        if isinstance(each, Served) and names.count(each.name) > 1:
            each.name += ".main"  # an agent or the like has the file's name
    return [e.replace(model=model) if model and isinstance(e, Agent) else e for e in found]


def _takes_a_run(function: object) -> bool:
    if not (inspect.isfunction(function) and inspect.iscoroutinefunction(function)):
        return False
    first = next(iter(inspect.signature(function).parameters.values()), None)
    is_main = function.__name__ == "main" and first is not None and first.name == "run"
    return is_main or (first is not None and first.annotation in (Run, "Run"))
