"""Times and amounts as people read and type them."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from runweave.core import StoredExecution

from ._errors import UsageError

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def duration(seconds: float) -> str:
    """Format a length of time to two or three figures."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.00095 else "<1 ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24} d {hours % 24} h".removesuffix(" 0 h")
    words = f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"
    return words.removesuffix(" 0 min").removesuffix(" 0 s")


def ago(time: datetime) -> str:
    """Format how long ago a time was."""
    seconds = (datetime.now(UTC) - time).total_seconds()
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"


def dollars(cost: Decimal) -> str:
    """Format a cost, never as zero unless it is."""
    if 0 < cost < Decimal("0.0001"):
        return "<$0.0001"
    return f"${cost:,.2f}" if cost >= 10 or cost == round(cost, 2) else f"${cost:.4f}"


def amount(resource: str, value: float | Decimal) -> str:
    """Format an amount of any resource in a budget."""
    if resource == "cost":
        return dollars(Decimal(value))
    return duration(float(value)) if resource == "duration" else f"{value:,}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def label_words(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())


def time_before(age: str, flag: str) -> datetime:
    """Give the time that was `age` ago, as in `30d`."""
    if not (found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([wdhms])", age.strip())):
        raise UsageError(f"{flag} takes a number and one of s, m, h, d or w, such as 30d.")
    seconds = float(found[1]) * _UNITS[found[2]]
    return datetime.fromtimestamp(max(datetime.now(UTC).timestamp() - seconds, 0), UTC)


class Spent(NamedTuple):
    """How much of one resource a run has used, and its limit if it has one."""

    resource: str
    used: Decimal
    limit: Decimal | None

    @property
    def label(self) -> str:
        name = self.resource.removeprefix("runweave.").replace("_", " ")
        return "time" if name == "duration" else name


def spent(run: StoredExecution) -> list[Spent]:
    """Give time, tokens and cost, then whatever else the run has used or has a limit on."""
    used, limits = run.usage.to_json(), run.budget.to_json()
    others = [resource for resource in used | limits if used.get(resource) or resource in limits]
    return [
        Spent(r, Decimal(str(used.get(r, 0))), Decimal(str(limits[r])) if r in limits else None)
        for r in dict.fromkeys(["duration", "tokens", "cost", *others])
    ]
