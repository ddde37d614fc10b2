"""A runtime for LLM agents that act on the world.

The names that most programs need are here, each imported when it is first used. The rest are in
`runweave.core`, `runweave.effect`, `runweave.model`, `runweave.tool` and `runweave.agent`, and in
the packages that the extras install.
"""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

__path__ = extend_path(__path__, __name__)

if TYPE_CHECKING:
    from runweave.agent import Agent
    from runweave.core import (
        Budget,
        BudgetExceeded,
        Cancelled,
        CapabilityDenied,
        DeadlineExceeded,
        InboxItem,
        MemoryStore,
        Outcome,
        Run,
        RunweaveError,
        Usage,
        Waiting,
        execute,
        needs,
    )
    from runweave.effect import (
        Approver,
        Completed,
        EffectInDoubt,
        Inbox,
        NotExecuted,
        Recovery,
        Unsure,
    )
    from runweave.tool import Tool, ToolContext, ToolError, tool

__all__ = [
    "Agent",
    "Approver",
    "Budget",
    "BudgetExceeded",
    "Cancelled",
    "CapabilityDenied",
    "Completed",
    "DeadlineExceeded",
    "EffectInDoubt",
    "Inbox",
    "InboxItem",
    "MemoryStore",
    "NotExecuted",
    "Outcome",
    "Recovery",
    "Run",
    "RunweaveError",
    "Tool",
    "ToolContext",
    "ToolError",
    "Unsure",
    "Usage",
    "Waiting",
    "execute",
    "needs",
    "tool",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for package in ("core", "effect", "tool", "agent"):
                if name in (module := import_module(f"runweave.{package}")).__all__:
                    return getattr(module, name)
        raise AttributeError(f"module 'runweave' has no attribute {name!r}")
