"""Dispatch of runs to workers, through Temporal."""

from ._remote import DispatchError, Remote, SubmitOptions
from ._worker import Worker
from ._workflow import run_prepared

__all__ = ["DispatchError", "Remote", "SubmitOptions", "Worker", "run_prepared"]
