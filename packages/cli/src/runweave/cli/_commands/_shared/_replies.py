"""What the commands that send something to a run have in common."""

from typing import Any

from runweave.core import Store
from runweave.core.extend import load_exact_json
from runweave.service import list_workers
from runweave.service.engine import Job

from ..._terminal._errors import UsageError


def json_argument(text: str, lead: str, example: str = """7, '"sent"' or '{"id": 7}'""") -> Any:
    """Parse an argument that is JSON. `lead` begins the error's sentence."""
    try:
        return load_exact_json(text)
    except (ValueError, RecursionError):
        raise UsageError(f"{lead} JSON, such as {example}.") from None


async def what_comes_next(store: Store, id: str) -> str:
    """Say who takes a run further, now that it has been sent something."""
    if (job := await Job.find(store, id)) is None or not job.is_open:
        return "Run the program again to go on."
    if any(job.program in worker.programs for worker in await list_workers(store)):
        return "A worker takes it from here."
    return "It goes on once a worker serves it."
