"""A file that makes a `Service`, which commands take in place of a program."""

import os
from pathlib import Path
from types import ModuleType

from runweave.core.store import GroupStore
from runweave.service import Service

from ..._terminal._errors import UsageError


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
