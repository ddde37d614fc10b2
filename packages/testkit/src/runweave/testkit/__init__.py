"""Scripted models, cassettes, clocks, the crash sweep and golden runs."""

from ._cassette import CapturedRequest, Cassette, CassetteMismatch, Exchange, HttpReply, Pause
from ._clock import ManualClock, sequential_ids
from ._faults import Crash, CrashingStore, FailingJournal
from ._golden import (
    GoldenMismatch,
    GoldenRun,
    PromptTrace,
    assert_golden,
    assert_repeatable,
    short_artifact_ids,
)
from ._scenario import RunScenario
from ._scripted import Gate, ScriptedModel, ScriptExhausted, fold_events
from ._sweep import SweepFailed, SweepReport, crash_sweep
from ._tool_context import ScriptedToolContext

__all__ = [
    "CapturedRequest",
    "Cassette",
    "CassetteMismatch",
    "Crash",
    "CrashingStore",
    "Exchange",
    "FailingJournal",
    "Gate",
    "GoldenMismatch",
    "GoldenRun",
    "HttpReply",
    "ManualClock",
    "Pause",
    "PromptTrace",
    "RunScenario",
    "ScriptExhausted",
    "ScriptedModel",
    "ScriptedToolContext",
    "SweepFailed",
    "SweepReport",
    "assert_golden",
    "assert_repeatable",
    "crash_sweep",
    "fold_events",
    "sequential_ids",
    "short_artifact_ids",
]
