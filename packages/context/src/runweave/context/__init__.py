"""Versioned artifacts that know their sources and recompute themselves."""

from ._agenda import ReactorRun
from ._artifact import Artifact, Change, Diff, PendingQuestion, View
from ._builder import ContextBuilder, TokenBudgetContextBuilder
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
    TypeNotFound,
    UnkeyedWrite,
    WriteConflict,
)
from ._patch import Commit, Create, Delete, Link, Patch, Unlink, Update
from ._produce import Produce, ProduceCall, produce
from ._progress import ProgressEvent
from ._reactor import Reactor, create_reactor
from ._records import ArtifactEvent, EventType, Relation
from ._report import (
    AuditReport,
    ProvenanceEntry,
    artifact_hash,
    build_report,
    context_hash,
    report_to_json,
    report_to_markdown,
)
from ._resources import ResourceKey, RuntimeResources
from ._runtime import Failure, Runtime, TurnOutcome
from ._scheduler import Scheduler
from ._session import BranchStore, Session, SessionStore
from ._turn import TurnStats
from ._types import register_type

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
    "Relation",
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
