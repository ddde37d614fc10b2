"""What the commands that send something to a run have in common."""

from typing import Any

from runweave.core.extend import load_exact_json

from ..._terminal._errors import UsageError


def json_argument(text: str, lead: str, example: str = """7, '"sent"' or '{"id": 7}'""") -> Any:
    """Parse an argument that is JSON. `lead` begins the error's sentence."""
    try:
        return load_exact_json(text)
    except (ValueError, RecursionError):
        raise UsageError(f"{lead} JSON, such as {example}.") from None
