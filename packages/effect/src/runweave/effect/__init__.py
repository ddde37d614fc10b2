"""Write-ahead effects, recovery and the inbox."""

from ._ask import Answer, Approver, ask, post, withdraw
from ._effect import EffectCall, EffectRequest, EffectResult
from ._errors import ApprovalDenied, EffectInDoubt, OutcomeUnknown, ReconciliationError, Refusal
from ._inbox import Inbox, list_effects
from ._ledger import EffectRecord
from ._perform import effects_of, find_effect, perform
from ._recovery import Completed, EffectGuard, NotExecuted, Reconciler, Recovery, Unsure, Verdict

__all__ = [
    "Answer",
    "ApprovalDenied",
    "Approver",
    "Completed",
    "EffectCall",
    "EffectGuard",
    "EffectInDoubt",
    "EffectRecord",
    "EffectRequest",
    "EffectResult",
    "Inbox",
    "NotExecuted",
    "OutcomeUnknown",
    "Reconciler",
    "ReconciliationError",
    "Recovery",
    "Refusal",
    "Unsure",
    "Verdict",
    "ask",
    "effects_of",
    "find_effect",
    "list_effects",
    "perform",
    "post",
    "withdraw",
]
