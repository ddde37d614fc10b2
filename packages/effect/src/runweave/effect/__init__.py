"""Write-ahead effects, recovery and the inbox."""

from ._ask import Answer, Approver, ask, post, withdraw
from ._effect import EffectCall, EffectRequest, EffectResult
from ._errors import (
    ApprovalDenied,
    EffectFailed,
    EffectInDoubt,
    OutcomeUnknown,
    ReconciliationError,
)
from ._fork import Fork, fork
from ._inbox import Inbox, list_effects
from ._ledger import EffectRecord
from ._perform import effects_of, find_effect, perform, request_approval
from ._recording import Diverged, is_replaying
from ._recovery import Completed, EffectGuard, NotExecuted, Reconciler, Recovery, Unsure, Verdict
from ._replay import Replayed, replay

__all__ = [
    "Answer",
    "ApprovalDenied",
    "Approver",
    "Completed",
    "Diverged",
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
    "find_effect",
    "fork",
    "is_replaying",
    "list_effects",
    "perform",
    "post",
    "replay",
    "request_approval",
    "withdraw",
]
