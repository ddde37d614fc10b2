"""Dispatch of runs to workers, through Temporal."""

from ._engine import Temporal
from ._remote import DispatchError, Remote, SubmitOptions
from ._worker import Worker
from ._workflow import run_prepared

__all__ = ["DispatchError", "Remote", "SubmitOptions", "Temporal", "Worker", "run_prepared"]
