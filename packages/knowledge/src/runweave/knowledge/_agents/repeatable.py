"""What this package's tools and effects do about a crash or bad arguments."""

from runweave.core import InvalidInput
from runweave.effect import EffectCall, NotExecuted
from runweave.tool import ToolError


async def repeat(call: EffectCall) -> NotExecuted:
    """A reconciler for a call that is safe to make again, so that nobody is asked about it."""
    return NotExecuted()


def explain(error: Exception) -> ToolError | None:
    """Let the model see why its call was refused."""
    return ToolError(error.message, retry="safe") if isinstance(error, InvalidInput) else None
