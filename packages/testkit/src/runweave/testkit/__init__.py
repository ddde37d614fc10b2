"""Scripted models, cassettes, clocks, the crash sweep and golden runs."""

from ._clock import ManualClock, sequential_ids
from ._faults import Crash, CrashingStore, FailingJournal

__all__ = ["Crash", "CrashingStore", "FailingJournal", "ManualClock", "sequential_ids"]
