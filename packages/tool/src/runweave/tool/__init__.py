"""Typed Python functions as capabilities."""

from ._context import State, ToolContext
from ._decorator import tool
from ._errors import RUN_ENDING, InvalidArguments, InvalidOutput, ToolError, ToolNotFound
from ._options import ToolOptions
from ._output import Blob, Link, ToolOutput, ToolResult
from ._registry import Registry
from ._tool import Tool

__all__ = [
    "RUN_ENDING",
    "Blob",
    "InvalidArguments",
    "InvalidOutput",
    "Link",
    "Registry",
    "State",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolNotFound",
    "ToolOptions",
    "ToolOutput",
    "ToolResult",
    "tool",
]
