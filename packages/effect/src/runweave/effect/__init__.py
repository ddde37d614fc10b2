"""Write-ahead effects, recovery and the inbox."""

from ._ask import ask, post, withdraw
from ._children import DetachedRunWarning, execute_call, is_found_by_content
from ._effect import EffectCall, EffectRequest, EffectResult
from ._errors import (
    ApprovalDenied,
    EffectAbandoned,
    EffectFailed,
    EffectInDoubt,
    OutcomeUnknown,
    ReconciliationError,
)
from ._fork import Fork, fork
from ._inbox import Inbox, list_effects
from ._invocation import retry_later
from ._lookup import effects_of, find_effect, writes_below
from ._perform import perform, request_approval
from ._questions import Answer, Approver
from ._record import EffectRecord
from ._recording import Diverged, is_replaying
from ._recovery import Completed, EffectGuard, NotExecuted, Reconciler, Recovery, Unsure, Verdict
from ._replay import Replayed, replay

__all__ = [
    "Answer",
    "ApprovalDenied",
    "Approver",
    "Completed",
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
    "NotExecuted",
    "OutcomeUnknown",
    "Reconciler",
    "ReconciliationError",
    "Recovery",
    "Replayed",
    "Unsure",
    "Verdict",
    "ask",
    "effects_of",
    "execute_call",
    "find_effect",
    "fork",
    "is_found_by_content",
    "is_replaying",
    "list_effects",
    "perform",
    "post",
    "replay",
    "request_approval",
    "retry_later",
    "withdraw",
    "writes_below",
]
