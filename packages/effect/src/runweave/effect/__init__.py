"""Write-ahead effects, recovery and the inbox."""

from ._basics.errors import (
    ApprovalDenied,
    EffectAbandoned,
    EffectFailed,
    EffectInDoubt,
    OutcomeUnknown,
    ReconciliationError,
    SignalTimeout,
    Withdrawn,
)
from ._basics.interceptor import Interceptor
from ._basics.record import EffectRecord
from ._basics.recovery import (
    Completed,
    EffectGuard,
    NotExecuted,
    Recomputation,
    Reconciler,
    Recovery,
    Unsure,
    Verdict,
)
from ._basics.request import EffectCall, EffectRequest, EffectResult
from ._inbox.ask import answers_of, ask, post, withdraw
from ._inbox.decisions import Decision
from ._inbox.inbox import Inbox
from ._inbox.questions import Answer, Approver
from ._inbox.schema_words import schema_in_words
from ._inbox.signals import send_signal
from ._ledger.listing import CallRecord, linked_executions, list_calls, list_effects, list_signals
from ._matching.children import DetachedRunWarning, execute_call, is_found_by_content
from ._matching.invocation import retry_later
from ._matching.lookup import effects_of, find_effect, writes_below
from ._matching.unfinished import Unfinished, abandon_reads
from ._perform.approval import find_approval
from ._perform.driver import perform, request_approval
from ._perform.waits import sleep, wait_for
from ._replay.check import Checked, check_resume
from ._replay.fork import Fork, fork
from ._replay.recording import Diverged, is_replaying, was_recorded
from ._replay.replay import Replayed, replay

__all__ = [
    "Answer",
    "ApprovalDenied",
    "Approver",
    "CallRecord",
    "Checked",
    "Completed",
    "Decision",
    "DetachedRunWarning",
    "Diverged",
    "EffectAbandoned",
    "EffectCall",
    "EffectFailed",
    "EffectGuard",
    "EffectInDoubt",
    "EffectRecord",
    "EffectRequest",
    "EffectResult",
    "Fork",
    "Inbox",
    "Interceptor",
    "NotExecuted",
    "OutcomeUnknown",
    "Recomputation",
    "Reconciler",
    "ReconciliationError",
    "Recovery",
    "Replayed",
    "SignalTimeout",
    "Unfinished",
    "Unsure",
    "Verdict",
    "Withdrawn",
    "abandon_reads",
    "answers_of",
    "ask",
    "check_resume",
    "effects_of",
    "execute_call",
    "find_approval",
    "find_effect",
    "fork",
    "is_found_by_content",
    "is_replaying",
    "linked_executions",
    "list_calls",
    "list_effects",
    "list_signals",
    "perform",
    "post",
    "replay",
    "request_approval",
    "retry_later",
    "schema_in_words",
    "send_signal",
    "sleep",
    "wait_for",
    "was_recorded",
    "withdraw",
    "writes_below",
]
