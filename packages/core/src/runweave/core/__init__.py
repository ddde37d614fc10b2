"""Runs, grants, budgets, events and the store protocol."""

from ._codec.codec import Codec
from ._codec.json_form import ValueRefused
from ._limits.budget import Budget, Usage, money
from ._limits.cancellation import Cancellation
from ._limits.grant import HARMLESS, Capability, EffectClass, Grant, Grantable, Risk, needs
from ._limits.meter import Meter, Reservation
from ._records.control import Control, request_cancel, send_control
from ._records.copy import copy_store
from ._records.events import Capture, Event, Journal, MemoryJournal
from ._records.executions import (
    StoredExecution,
    delete_execution,
    get_execution,
    list_executions,
)
from ._records.history import History
from ._records.journal import JournalReader, read_journal
from ._records.manifest import Manifest
from ._records.verify import Damage, Verification, verify_store
from ._run.checkpoint import Checkpoint
from ._run.entrypoint import Entrypoint
from ._run.execute import Outcome, RunOptions, execute
from ._run.execution import Execution, Log
from ._run.run import Run
from ._run.stream import EventStream, Send
from ._run.sync import block_on
from ._storage.checksums import Chain, read_stream, read_with_header, require_format, seal
from ._storage.group_commit import Database, Group, GroupStore
from ._storage.lease import GRACE, HeldLease, Leasing
from ._storage.memory import MemoryStore
from ._storage.protocol import Append, Header, Lease, Store
from ._values.clock import SYSTEM_CLOCK, Clock
from ._values.errors import (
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
from ._values.ids import EffectId, InvocationId, RunId, new_id, segment
from ._values.inbox import InboxItem, Waiting
from ._values.json import JsonObject, canonical_json, copy_json, digest, dump_json, load_entry
from ._values.numbers import dump_exact_json, load_exact_json
from ._values.signature import signature_of
from ._values.thread import ThreadCall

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
    "Entrypoint",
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
