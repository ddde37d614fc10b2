"""One gate's result."""

from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True, slots=True)
class Check:
    """One gate applied. If it failed, `detail` says by how much or what was missing."""

    gate: str
    passed: bool
    value: float | Decimal | None = None
    limit: float | Decimal | None = None
    detail: str = ""
    note: str = ""
    """What else helps to mend a failure, such as the worst case."""
