"""The flags that name a run's account and labels."""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from runweave.core import InvalidInput, Run

from ..._terminal._errors import UsageError

LabelFilter = Annotated[
    tuple[str, ...],
    Parameter(
        help="Only of runs with this label. Give it again to require several.",
        metavar="KEY=VALUE",
        show_default=False,
    ),
]
AccountFilter = Annotated[str | None, Parameter(help="Only of this account.", metavar="NAME")]
ProgramFilter = Annotated[
    str | None, Parameter(help="Only of the program, agent or workflow so named.", metavar="NAME")
]


def parse_labels(words: Sequence[str], account: str | None = None) -> dict[str, str]:
    """Read each `KEY=VALUE`, and refuse labels or an account that no run could have."""
    labels: dict[str, str] = {}
    for key, equals, value in (word.partition("=") for word in words):
        if not equals:
            raise UsageError("--label takes KEY=VALUE, such as customer=42.")
        if labels.setdefault(key, value) != value:
            raise UsageError(f"--label gives {key!r} two values, and a run has only one.")
    try:
        return Run(account=account, labels=labels).labels
    except InvalidInput as error:
        raise UsageError(str(error)) from error
