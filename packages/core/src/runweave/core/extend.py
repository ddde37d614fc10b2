"""For writing a package that builds on runs, as the agent and workflow packages do."""

from typing import TYPE_CHECKING

from ._codec.codec import Codec
from ._limits.cancellation import Cancellation
from ._limits.grant import HARMLESS
from ._limits.meter import Meter, Reservation
from ._records.control import Control, send_control
from ._records.erased import mark_erased
from ._records.index import is_index
from ._records.manifest import Manifest
from ._records.snapshot import Snapshot
from ._records.templates import RowReader
from ._run.ambient import adjust_roots, adjust_stray_roots
from ._run.checkpoint import Checkpoint
from ._run.execution import Execution
from ._run.handover import EarlyStart, Handover
from ._run.log import Log
from ._run.stream import Send
from ._run.sync import block_on
from ._storage.checksums import Chain, read_stream, read_with_header, require_format, seal
from ._storage.lease import GRACE, EarlyLeasing, HeldLease
from ._storage.locked import require_key
from ._storage.read_ahead import read_ahead
from ._storage.read_only import ReadOnly
from ._values.clock import clock_of
from ._values.errors import Fact, error_kind, parsing, unwrap_lone_error
from ._values.frozen import frozen
from ._values.ids import EffectId, InvocationId, RunId, new_id, segment, unsegment
from ._values.json import canonical_json, copy_json, dump_json
from ._values.labels import require_labels
from ._values.late import import_late
from ._values.numbers import dump_exact_json, load_exact_json, require_count
from ._values.redaction import DEFAULT_PATTERNS, redact
from ._values.signature import signature_of
from ._values.thread import ThreadCall, exit_as_error

if TYPE_CHECKING:
    from ._records.executions import settle_spending
    from ._records.history import History
    from ._records.labelled import (
        find_labelled,
        has_other_value,
        label_execution,
        label_new_execution,
        label_stream,
        unlabelled_kinds,
    )
    from ._records.spent import Spent, read_spending
    from ._records.totals import count_before_deleting, has_backlog, peek_totals, update_totals
    from ._run.early import is_observed, open_early
    from ._run.entrypoint import Entrypoint
    from ._run.idle import idle_execution
    from ._storage.encrypted import is_encrypted
    from ._storage.listing import oldest_first
    from ._values.bearer import bearer_token, token_lookup

import_late(
    __name__,
    "._values.bearer",
    "._run.entrypoint",
    "._run.early",
    "._run.idle",
    "._storage.listing",
    "._storage.encrypted",
    "._records.history",
    "._records.labelled",
    "._records.spent",
    "._records.totals",
    "._records.executions",
)

__all__ = [
    "DEFAULT_PATTERNS", "GRACE", "HARMLESS", "Cancellation", "Chain", "Checkpoint", "Codec",
    "Control", "EarlyLeasing", "EarlyStart", "EffectId", "Entrypoint", "Execution", "Fact",
    "Handover", "HeldLease", "History", "InvocationId", "Log", "Manifest", "Meter", "ReadOnly",
    "Reservation", "RowReader", "RunId", "Send", "Snapshot", "Spent", "ThreadCall", "adjust_roots",
    "adjust_stray_roots", "bearer_token", "block_on", "canonical_json", "clock_of", "copy_json",
    "count_before_deleting", "dump_exact_json", "dump_json", "error_kind", "exit_as_error",
    "find_labelled", "frozen", "has_backlog", "has_other_value", "idle_execution", "import_late",
    "is_encrypted", "is_index", "is_observed", "label_execution", "label_new_execution",
    "label_stream", "load_exact_json", "mark_erased", "new_id", "oldest_first", "open_early",
    "parsing", "peek_totals", "read_ahead", "read_spending", "read_stream", "read_with_header",
    "redact", "require_count", "require_format", "require_key", "require_labels", "seal", "segment",
    "send_control", "settle_spending", "signature_of", "token_lookup", "unlabelled_kinds",
    "unsegment", "unwrap_lone_error", "update_totals",
]  # fmt: skip
