"""Scripted models, cassettes, clocks, the crash sweep and golden runs."""

from ._cassette import CapturedRequest, Cassette, CassetteMismatch, Exchange, HttpReply, Pause
from ._clock import ManualClock, sequential_ids
from ._faults import Crash, CrashingStore, FailingJournal
from ._scenario import RunScenario
from ._scripted import Gate, ScriptedModel, ScriptExhausted, fold_events
from ._sweep import SweepFailed, SweepReport, crash_sweep

__all__ = [
    "CapturedRequest",
    "Cassette",
    "CassetteMismatch",
    "Crash",
    "CrashingStore",
    "Exchange",
    "FailingJournal",
    "Gate",
    "HttpReply",
    "ManualClock",
    "Pause",
    "RunScenario",
    "ScriptExhausted",
    "ScriptedModel",
    "SweepFailed",
    "SweepReport",
    "crash_sweep",
    "fold_events",
    "sequential_ids",
]
