"""Runs, grants, budgets, events and errors: what a program needs.

To write a store, see `runweave.core.store`. To write a package, see `runweave.core.extend`.
"""

from typing import TYPE_CHECKING

from ._codec.json_form import ValueRefused
from ._limits.budget import Budget, Usage, money
from ._limits.grant import Capability, EffectClass, Grant, Grantable, Risk, needs
from ._records.control import request_cancel
from ._records.events import Capture, Event, Journal, MemoryJournal
from ._records.journal import JournalReader, read_journal
from ._run.execute import Outcome, RunOptions, execute
from ._run.run import Run
from ._run.stream import EventStream
from ._storage.lease import Leasing
from ._storage.protocol import Append, Header, Lease, Store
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
from ._values.json import JsonObject, digest, load_entry
from ._values.late import import_late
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

if TYPE_CHECKING:
    from ._accounts.manage import Account, get_account, list_accounts, set_account
    from ._records.copy import copy_store
    from ._records.executions import (
        StoredExecution,
        delete_execution,
        get_execution,
        list_executions,
    )
    from ._records.verify import Damage, Verification, verify_store
    from ._storage.encrypted import EncryptedStore
    from ._storage.group import Database, Group
    from ._storage.group_commit import GroupStore
    from ._storage.key_ring import new_key
    from ._storage.memory import MemoryStore

import_late(
    __name__,
    "._storage.memory",
    "._storage.group",
    "._storage.group_commit",
    "._storage.encrypted",
    "._storage.key_ring",
    "._records.executions",
    "._accounts.manage",
    "._records.verify",
    "._records.copy",
)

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
