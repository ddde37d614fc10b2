"""The runweave command and the local viewer."""

from ._main import main

__all__ = ["main"]
