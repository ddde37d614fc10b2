"""`runweave ui`: the local viewer."""

from ._serve import ui

__all__ = ["ui"]
