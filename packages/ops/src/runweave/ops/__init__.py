"""Operating runs from Python: what the `runweave` command does, without flags or printing."""

from ._accounts import change_account, require_account
from ._briefing import Briefing, brief, is_harmless
from ._check import check
from ._decisions import decisions_to_csv, list_decisions
from ._diff import Comparison, Difference, diff, list_sessions, load_contexts
from ._erase import Erasable, Erasure, erase
from ._inbox import InboxPage, list_inbox, waiting_items
from ._indexes import open_index
from ._monitor import monitor
from ._overview import Figures, Overview, catch_up, overview, share_spent
from ._pending import Pending
from ._program import InvalidProgram, Program, RecordedCall, import_file
from ._queue import Queue, read_queue
from ._record import RunRecord, export_run
from ._replying import Receipt, answer, read_result, settle
from ._runs import (
    RunStatus,
    cancel_run,
    get_run,
    list_runs,
    prune,
    retry_run,
    run_to_json,
    start_over,
    what_comes_next,
)
from ._spans import Span
from ._spending import Total, spending
from ._stores import open_store, rotate_key
from ._why import Chain, artifacts_behind, search_artifacts, why

__all__ = [
    "Briefing",
    "Chain",
    "Comparison",
    "Difference",
    "Erasable",
    "Erasure",
    "Figures",
    "InboxPage",
    "InvalidProgram",
    "Overview",
    "Pending",
    "Program",
    "Queue",
    "Receipt",
    "RecordedCall",
    "RunRecord",
    "RunStatus",
    "Span",
    "Total",
    "answer",
    "artifacts_behind",
    "brief",
    "cancel_run",
    "catch_up",
    "change_account",
    "check",
    "decisions_to_csv",
    "diff",
    "erase",
    "export_run",
    "get_run",
    "import_file",
    "is_harmless",
    "list_decisions",
    "list_inbox",
    "list_runs",
    "list_sessions",
    "load_contexts",
    "monitor",
    "open_index",
    "open_store",
    "overview",
    "prune",
    "read_queue",
    "read_result",
    "require_account",
    "retry_run",
    "rotate_key",
    "run_to_json",
    "search_artifacts",
    "settle",
    "share_spent",
    "spending",
    "start_over",
    "waiting_items",
    "what_comes_next",
    "why",
]
