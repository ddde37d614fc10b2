"""Versioned artifacts that know their sources and recompute themselves."""

from ._agenda import ReactorRun
from ._artifact import Artifact, Change, Diff, PendingQuestion, View
from ._builder import ContextBuilder, HeuristicTokenCounter, TokenBudgetContextBuilder, TokenCounter
from ._changes import Changes, Handle
from ._consume import AbsentConsume, Consume, CorrelatedConsume, JoinConsume, Trigger
from ._context import Context
from ._errors import (
    ArtifactNotFound,
    Divergence,
    InvalidUse,
    MergeConflict,
    ResourceNotFound,
    SchemaMismatch,
    SessionConflict,
    TypeNotFoundError,
    UnkeyedWrite,
    WriteConflict,
)
from ._patch import Commit, Create, Delete, Link, Patch, Unlink, Update
from ._produce import Produce, ProduceCall, produce
from ._progress import ProgressEvent
from ._reactor import Reactor, create_reactor
from ._records import Event, EventType, Relation
from ._report import (
    AuditReport,
    ProvenanceEntry,
    artifact_hash,
    build_report,
    context_hash,
    report_to_json,
    report_to_markdown,
)
from ._resources import ResourceKey, ResourceScope, RuntimeResources
from ._runtime import Failure, Runtime, TurnOutcome
from ._scheduler import Scheduler
from ._session import BranchStore, Session, SessionStore
from ._turn import Stats
from ._types import register_type

__all__ = [
    "AbsentConsume",
    "Artifact",
    "ArtifactNotFound",
    "AuditReport",
    "BranchStore",
    "Change",
    "Changes",
    "Commit",
    "Consume",
    "Context",
    "ContextBuilder",
    "CorrelatedConsume",
    "Create",
    "Delete",
    "Diff",
    "Divergence",
    "Event",
    "EventType",
    "Failure",
    "Handle",
    "HeuristicTokenCounter",
    "InvalidUse",
    "JoinConsume",
    "Link",
    "MergeConflict",
    "Patch",
    "PendingQuestion",
    "Produce",
    "ProduceCall",
    "ProgressEvent",
    "ProvenanceEntry",
    "Reactor",
    "ReactorRun",
    "Relation",
    "ResourceKey",
    "ResourceNotFound",
    "ResourceScope",
    "Runtime",
    "RuntimeResources",
    "Scheduler",
    "SchemaMismatch",
    "Session",
    "SessionConflict",
    "SessionStore",
    "Stats",
    "TokenBudgetContextBuilder",
    "TokenCounter",
    "Trigger",
    "TurnOutcome",
    "TypeNotFoundError",
    "UnkeyedWrite",
    "Unlink",
    "Update",
    "View",
    "WriteConflict",
    "artifact_hash",
    "build_report",
    "context_hash",
    "create_reactor",
    "produce",
    "register_type",
    "report_to_json",
    "report_to_markdown",
]
