"""A runtime for LLM agents that act on the world.

The names that most programs need are here, each imported when it is first used. The rest are in
`runweave.core`, `runweave.effect`, `runweave.model`, `runweave.tool` and `runweave.agent`, and in
the packages that the extras install.
"""

import sys
from importlib import import_module
from pkgutil import extend_path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._extras import MissingExtra as _MissingExtra

__path__ = extend_path(__path__, __name__)
sys.meta_path.append(_MissingExtra)

if TYPE_CHECKING:
    from runweave.agent import Agent
    from runweave.core import (
        Budget,
        BudgetExceeded,
        Cancelled,
        CapabilityDenied,
        DeadlineExceeded,
        InboxItem,
        InvalidInput,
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
    from runweave.tool import State, Tool, ToolContext, ToolError, tool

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
    "InvalidInput",
    "MemoryStore",
    "NotExecuted",
    "Outcome",
    "Recovery",
    "Run",
    "RunweaveError",
    "State",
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


class _ToolPackage(ModuleType):
    """`runweave.tool` names both a package and the decorator in it, so the package is callable."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.tool(*args, **options)


class _Facade(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name in ("core", "effect", "model", "tool", "agent"):
            return import_module(f"runweave.{name}")
        if name in __all__:
            for package in ("core", "effect", "tool", "agent"):
                if name in (module := import_module(f"runweave.{package}")).__all__:
                    return getattr(module, name)
        raise AttributeError(f"module 'runweave' has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        if name == "tool" and isinstance(value, ModuleType):  # the import system is binding it
            value.__class__ = _ToolPackage
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return list(__all__)


sys.modules[__name__].__class__ = _Facade
