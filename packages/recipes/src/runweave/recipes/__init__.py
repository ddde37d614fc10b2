"""Sources, agents as reactors, verification and patterns."""

from ._chat import ChatAssistant, ChatMessage, ChatReply
from ._delegate import AgentAsTool, SubTask
from ._files import CSVSource, EmbeddingSource, FileSystemSource
from ._index_source import IndexSource
from ._model import ToolLoopResult, ask_which_first, run_tool_loop, structured_llm
from ._notices import Delivery, notify, send_notices
from ._patterns import (
    ApprovalGate,
    PlanExecute,
    ReflectionLoop,
    RoutedTask,
    StepResult,
    TaskRouter,
    find,
    find_all,
)
from ._policies import DeferredToolGroup, MandatoryToolNotCalled, ToolObservation
from ._redact import DEFAULT_PATTERNS, Redactor, RegexRedactor
from ._source import Source, SourceError, SourceRef
from ._source_reads import SearchResults, fan_out_sources, materialize_doc
from ._tool_use import HITLReactor, LLMReactor, Observation, ToolAnswer, ToolUse, ToolUseHITL
from ._verify import VerificationFailed, VerificationResult, Verify, core_metrics
from ._web import WebSource

__all__ = [
    "DEFAULT_PATTERNS",
    "AgentAsTool",
    "ApprovalGate",
    "CSVSource",
    "ChatAssistant",
    "ChatMessage",
    "ChatReply",
    "DeferredToolGroup",
    "Delivery",
    "EmbeddingSource",
    "FileSystemSource",
    "HITLReactor",
    "IndexSource",
    "LLMReactor",
    "MandatoryToolNotCalled",
    "Observation",
    "PlanExecute",
    "Redactor",
    "ReflectionLoop",
    "RegexRedactor",
    "RoutedTask",
    "SearchResults",
    "Source",
    "SourceError",
    "SourceRef",
    "StepResult",
    "SubTask",
    "TaskRouter",
    "ToolAnswer",
    "ToolLoopResult",
    "ToolObservation",
    "ToolUse",
    "ToolUseHITL",
    "VerificationFailed",
    "VerificationResult",
    "Verify",
    "WebSource",
    "ask_which_first",
    "core_metrics",
    "fan_out_sources",
    "find",
    "find_all",
    "materialize_doc",
    "notify",
    "run_tool_loop",
    "send_notices",
    "structured_llm",
]
