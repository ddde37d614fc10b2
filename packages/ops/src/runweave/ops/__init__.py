"""Operating runs from Python: what the `runweave` command does, without flags or printing."""

from ._accounts import change_account
from ._inbox import InboxPage, list_inbox
from ._spending import Total, spending
from ._diff import Comparison, Difference, diff, load_contexts
from ._program import InvalidProgram, Program, RecordedCall, import_file
from ._record import RunRecord, export_run
from ._runs import RunStatus, cancel_run, get_run, list_runs, prune, run_to_json, start_over
from ._spans import Span
from ._stores import open_store
from ._why import Chain, why

__all__ = [
    "Chain",
    "Comparison",
    "Difference",
    "InvalidProgram",
    "Program",
    "RecordedCall",
    "RunRecord",
    "RunStatus",
    "Span",
    "InboxPage",
    "Total",
    "change_account",
    "list_inbox",
    "spending",
    "cancel_run",
    "diff",
    "export_run",
    "get_run",
    "import_file",
    "list_runs",
    "load_contexts",
    "open_store",
    "prune",
    "run_to_json",
    "start_over",
    "why",
]
