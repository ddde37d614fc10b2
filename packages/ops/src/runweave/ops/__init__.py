"""Operating runs from Python: all that the `runweave` command does, without flags or printing."""

from ._listing import Spent, Status, find_runs, get_run, run_json, spent
from ._record import Record
from ._spans import Span

__all__ = ["Record", "Span", "Spent", "Status", "find_runs", "get_run", "run_json", "spent"]
