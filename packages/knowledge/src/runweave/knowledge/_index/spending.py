"""Makes searching and embedding effects of a run, and charges what is embedded."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from runweave.core import Capability, JsonObject, Run, RunweaveError, Usage
from runweave.effect import EffectAbandoned, EffectCall, EffectRequest, EffectResult, perform
from runweave.model import Embedder, Message, Price, TokenUsage, estimate_tokens
from runweave.tool import RUN_ENDING

_IDENTITY = ("provider", "name", "model", "variant")


def name_of(embedder: Embedder) -> str:
    """Name an embedder by those of its attributes that say which it is, or else by its class."""
    parts = (getattr(embedder, attribute, None) for attribute in _IDENTITY)
    return ":".join(part for part in parts if isinstance(part, str)) or type(embedder).__name__


async def charge_embedding(run: Run, texts: Sequence[str], price: Price | None = None) -> None:
    """Pay for embedding texts before it is done, so that no crash leaves it unpaid.

    Embedders report no usage, so the tokens are an estimate.
    """
    tokens = estimate_tokens(*(Message.user(text) for text in texts))
    cost = price.cost(TokenUsage(input_tokens=tokens, output_tokens=0)) if price else None
    run.meter.charge(Usage(tokens=tokens, cost=cost))
    await run.flush()


async def recorded(
    run: Run, capability: Capability, input: JsonObject, work: Callable[[], Awaitable[Any]]
) -> EffectResult:
    """Do work that is safe to repeat as an effect. A crash or an error leaves it in no doubt."""

    async def attempt(call: EffectCall) -> Any:
        try:
            return await work()
        except RUN_ENDING:
            raise
        except RunweaveError as error:
            raise EffectAbandoned(error) from error
        except Exception as error:
            failure = RunweaveError(f"{capability.id} failed with {type(error).__name__}.")
            failure.__cause__ = error
            raise EffectAbandoned(failure) from error

    return await perform(run, EffectRequest(capability, input, resumable=True), attempt)
