"""Versioned artifacts that know their sources and recompute themselves."""

from ._context.artifact import Artifact, View
from ._context.context import Context
from ._context.progress import ProgressEvent
from ._context.report import (
    AuditReport,
    ProvenanceEntry,
    Removal,
    artifact_hash,
    build_report,
    context_hash,
    report_to_json,
    report_to_markdown,
)
from ._context.resources import ResourceKey, RuntimeResources
from ._edit.changes import Changes, Handle, PendingQuestion
from ._edit.history import Change, Diff
from ._edit.patch import Commit, Create, Delete, Link, Patch, Unlink, Update
from ._errors import (
    ArtifactNotFound,
    Divergence,
    InvalidUse,
    MergeConflict,
    ResourceNotFound,
    SchemaMismatch,
    SessionConflict,
    TypeNotFound,
    UnkeyedWrite,
    WriteConflict,
)
from ._log.records import ArtifactEvent, EventType, Relation
from ._log.types import register_type
from ._reactors.builder import ContextBuilder, TokenBudgetContextBuilder
from ._reactors.consume import AbsentConsume, Consume, CorrelatedConsume, JoinConsume, Trigger
from ._reactors.produce import Produce, ProduceCall, produce
from ._reactors.reactor import Reactor, create_reactor
from ._runtime.cycle import TurnStats
from ._runtime.planner import ReactorRun
from ._runtime.refresh import Redo
from ._runtime.runtime import Failure, Runtime, TurnOutcome
from ._runtime.scheduler import Scheduler
from ._sessions.session import BranchStore, Session, SessionStore

__all__ = [
    "AbsentConsume",
    "Artifact",
    "ArtifactEvent",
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
    "EventType",
    "Failure",
    "Handle",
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
    "Redo",
    "Relation",
    "Removal",
    "ResourceKey",
    "ResourceNotFound",
    "Runtime",
    "RuntimeResources",
    "Scheduler",
    "SchemaMismatch",
    "Session",
    "SessionConflict",
    "SessionStore",
    "TokenBudgetContextBuilder",
    "Trigger",
    "TurnOutcome",
    "TurnStats",
    "TypeNotFound",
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
