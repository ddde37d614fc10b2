"""Makes searching and syncing effects of a run."""

from collections.abc import Awaitable, Callable
from typing import Any

from runweave.core import Run, RunweaveError
from runweave.effect import EffectAbandoned, EffectCall, EffectRequest, EffectResult, perform

from .._agents.repeatable import repeat
from .._ranking.embedding import paid_by


async def recorded(
    run: Run, request: EffectRequest, work: Callable[[], Awaitable[Any]]
) -> EffectResult:
    """Do work that is safe to repeat as an effect. A crash or an error leaves it in no doubt."""

    async def attempt(call: EffectCall) -> Any:
        try:
            with paid_by(run):
                return await work()
        except RunweaveError as error:
            raise EffectAbandoned(error) from error
        except Exception as error:
            failure = RunweaveError(f"{request.capability.id} failed with {type(error).__name__}.")
            failure.__cause__ = error
            raise EffectAbandoned(failure) from error

    return await perform(run, request, attempt, reconciler=repeat)
