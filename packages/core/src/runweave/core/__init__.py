"""Runs, grants, budgets, events and errors: what a program needs.

To write a store, see `runweave.core.store`. To write a package, see `runweave.core.extend`.
"""

from ._accounts.manage import Account, get_account, list_accounts, set_account
from ._codec.json_form import ValueRefused
from ._limits.budget import Budget, Usage, money
from ._limits.grant import Capability, EffectClass, Grant, Grantable, Risk, needs
from ._records.control import request_cancel
from ._records.copy import copy_store
from ._records.events import Capture, Event, Journal, MemoryJournal
from ._records.executions import StoredExecution, delete_execution, get_execution, list_executions
from ._records.journal import JournalReader, read_journal
from ._records.verify import Damage, Verification, verify_store
from ._run.execute import Outcome, RunOptions, execute
from ._run.run import Run
from ._run.stream import EventStream
from ._storage.encrypted import EncryptedStore
from ._storage.key_ring import new_key
from ._storage.lease import Leasing
from ._storage.memory import MemoryStore
from ._storage.protocol import Store
from ._values.clock import SYSTEM_CLOCK, Clock
from ._values.errors import (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    Conflict,
    CorruptData,
    DeadlineExceeded,
    EncryptionKeyError,
    Erased,
    Escalation,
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
)
from ._values.failure import Failure, KeepErrors
from ._values.inbox import InboxItem, Wait, Waiting
from ._values.json import JsonObject, digest
from .extend import (
    HARMLESS,
    Cancellation,
    Checkpoint,
    EffectId,
    Execution,
    Fact,
    HeldLease,
    InvocationId,
    Log,
    Meter,
    Reservation,
    RunId,
    Send,
    block_on,
    canonical_json,
    copy_json,
    dump_json,
    error_kind,
    new_id,
    parsing,
    require_format,
    segment,
    send_control,
    signature_of,
    unwrap_lone_error,
)
from .store import Append, Database, Group, GroupStore, Header, Lease, load_entry

__all__ = [
    "SYSTEM_CLOCK",
    "Account",
    "Budget",
    "BudgetExceeded",
    "Cancelled",
    "Capability",
    "CapabilityDenied",
    "Capture",
    "Clock",
    "Conflict",
    "CorruptData",
    "Damage",
    "DeadlineExceeded",
    "EffectClass",
    "EncryptedStore",
    "EncryptionKeyError",
    "Erased",
    "Escalation",
    "Event",
    "EventStream",
    "Failure",
    "Grant",
    "Grantable",
    "IdempotencyConflict",
    "InProgress",
    "InboxItem",
    "InvalidInput",
    "InvalidPayload",
    "Journal",
    "JournalReader",
    "JsonObject",
    "KeepErrors",
    "LeaseLost",
    "Leasing",
    "MemoryJournal",
    "MemoryStore",
    "NotFound",
    "ObservabilityError",
    "Outcome",
    "RetrySafety",
    "Risk",
    "Run",
    "RunOptions",
    "RunweaveError",
    "StorageError",
    "Store",
    "StoreError",
    "StoredExecution",
    "Usage",
    "ValueRefused",
    "Verification",
    "Wait",
    "Waiting",
    "copy_store",
    "delete_execution",
    "digest",
    "execute",
    "get_account",
    "get_execution",
    "list_accounts",
    "list_executions",
    "money",
    "needs",
    "new_key",
    "read_journal",
    "request_cancel",
    "set_account",
    "verify_store",
]  # fmt: skip

# These belong to `store` and `extend`, and are also here because programs import them from here.
__all__ += [
    "HARMLESS", "Append", "Cancellation", "Checkpoint", "Database", "EffectId", "Execution", "Fact",
    "Group", "GroupStore", "Header", "HeldLease", "InvocationId", "Lease", "Log", "Meter",
    "Reservation", "RunId", "Send", "block_on", "canonical_json", "copy_json", "dump_json",
    "error_kind", "load_entry", "new_id", "parsing", "require_format", "segment", "send_control",
    "signature_of", "unwrap_lone_error",
]  # fmt: skip
