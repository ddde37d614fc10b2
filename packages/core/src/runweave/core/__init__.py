"""Runs, grants, budgets, events and the store protocol."""

from ._budget import Budget, Usage, money
from ._cancellation import Cancellation
from ._chain import Chain, read_stream, read_with_header, require_format, seal
from ._checkpoint import Checkpoint
from ._clock import SYSTEM_CLOCK, Clock
from ._codec import Codec
from ._control import Control, request_cancel, send_control
from ._copy import copy_store
from ._data import ValueRefused
from ._errors import (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    Conflict,
    CorruptData,
    DeadlineExceeded,
    Escalation,
    Fact,
    IdempotencyConflict,
    InProgress,
    InvalidInput,
    InvalidPayload,
    LeaseLost,
    NotFound,
    ObservabilityError,
    RetrySafety,
    RunweaveError,
    StorageError,
    StoreError,
    error_kind,
    parsing,
    unwrap_lone_error,
)
from ._events import Capture, Event, Journal, MemoryJournal
from ._execution import Execution
from ._grant import HARMLESS, Capability, EffectClass, Grant, Grantable, Risk, needs
from ._group import Database, Group, GroupStore
from ._history import History
from ._ids import EffectId, InvocationId, RunId, new_id, segment
from ._journal import JournalReader, read_journal
from ._json import JsonObject, canonical_json, copy_json, digest, dump_json, load_entry
from ._lease import GRACE, HeldLease, Leasing
from ._log import Log
from ._manifest import Manifest
from ._memory import MemoryStore
from ._meter import Meter, Reservation
from ._numbers import dump_exact_json, load_exact_json
from ._operator import (
    StoredExecution,
    delete_execution,
    get_execution,
    list_executions,
)
from ._run import Run
from ._signature import signature_of
from ._store import Append, Header, Lease, Store
from ._stream import EventStream, Send
from ._sync import block_on
from ._thread import ThreadCall
from ._verbs import Outcome, RunOptions, execute
from ._verify import Damage, Verification, verify_store
from ._waiting import InboxItem, Waiting

__all__ = [
    "GRACE",
    "HARMLESS",
    "SYSTEM_CLOCK",
    "Append",
    "Budget",
    "BudgetExceeded",
    "Cancellation",
    "Cancelled",
    "Capability",
    "CapabilityDenied",
    "Capture",
    "Chain",
    "Checkpoint",
    "Clock",
    "Codec",
    "Conflict",
    "Control",
    "CorruptData",
    "Damage",
    "Database",
    "DeadlineExceeded",
    "EffectClass",
    "EffectId",
    "Escalation",
    "Event",
    "EventStream",
    "Execution",
    "Fact",
    "Grant",
    "Grantable",
    "Group",
    "GroupStore",
    "Header",
    "HeldLease",
    "History",
    "IdempotencyConflict",
    "InProgress",
    "InboxItem",
    "InvalidInput",
    "InvalidPayload",
    "InvocationId",
    "Journal",
    "JournalReader",
    "JsonObject",
    "Lease",
    "LeaseLost",
    "Leasing",
    "Log",
    "Manifest",
    "MemoryJournal",
    "MemoryStore",
    "Meter",
    "NotFound",
    "ObservabilityError",
    "Outcome",
    "Reservation",
    "RetrySafety",
    "Risk",
    "Run",
    "RunId",
    "RunOptions",
    "RunweaveError",
    "Send",
    "StorageError",
    "Store",
    "StoreError",
    "StoredExecution",
    "ThreadCall",
    "Usage",
    "ValueRefused",
    "Verification",
    "Waiting",
    "block_on",
    "canonical_json",
    "copy_json",
    "copy_store",
    "delete_execution",
    "digest",
    "dump_exact_json",
    "dump_json",
    "error_kind",
    "execute",
    "get_execution",
    "list_executions",
    "load_entry",
    "load_exact_json",
    "money",
    "needs",
    "new_id",
    "parsing",
    "read_journal",
    "read_stream",
    "read_with_header",
    "request_cancel",
    "require_format",
    "seal",
    "segment",
    "send_control",
    "signature_of",
    "unwrap_lone_error",
    "verify_store",
]
