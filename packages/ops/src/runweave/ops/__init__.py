"""Operating runs from Python: what the `runweave` command does, without flags or printing."""

from ._accounts import change_account
from ._check import check
from ._diff import Comparison, Difference, diff, load_contexts
from ._erase import Erasable, Erasure, erase
from ._inbox import InboxPage, list_inbox
from ._indexes import open_index
from ._program import InvalidProgram, Program, RecordedCall, import_file
from ._record import RunRecord, export_run
from ._runs import RunStatus, cancel_run, get_run, list_runs, prune, run_to_json, start_over
from ._spans import Span
from ._spending import Total, spending
from ._stores import open_store, rotate_key
from ._why import Chain, why

__all__ = [
    "Chain",
    "Comparison",
    "Difference",
    "Erasable",
    "Erasure",
    "InboxPage",
    "InvalidProgram",
    "Program",
    "RecordedCall",
    "RunRecord",
    "RunStatus",
    "Span",
    "Total",
    "cancel_run",
    "change_account",
    "check",
    "diff",
    "erase",
    "export_run",
    "get_run",
    "import_file",
    "list_inbox",
    "list_runs",
    "load_contexts",
    "open_index",
    "open_store",
    "prune",
    "rotate_key",
    "run_to_json",
    "spending",
    "start_over",
    "why",
]
