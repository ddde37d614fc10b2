"""Connects a model that an agent was given by name."""

import re
from collections.abc import AsyncGenerator, Sequence
from functools import cached_property
from importlib import import_module

from runweave.core import InvalidInput
from runweave.model import CallContext, InvalidRequest, Model, ModelEvent, ModelInfo, Request

_RETRIES = 2  # as in the vendors' own SDKs
_HAS_PROMPT_CACHE = r"anthropic:|(bedrock|vertex):.*claude-[a-z]+-\d"


def model_named(name: str) -> Model:
    """Give the model `PROVIDER:MODEL`. If its key or address is not set, that waits for its use."""
    try:
        return _connect(name)
    except InvalidRequest as error:
        if "model.unset" not in error.metadata:
            raise
    return DeferredModel(name)


class DeferredModel:
    """Connects at first use, so that a test with no key can import a module that has an agent."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def _model(self) -> Model:
        return _connect(self.name)

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    def generate(
        self, request: Request, context: CallContext
    ) -> AsyncGenerator[Sequence[ModelEvent], None]:
        return self._model.generate(request, context)


def _connect(name: str) -> Model:
    """Connect to `PROVIDER:MODEL`, with retries and Claude's prompt cache.

    The import is by name, since no provider is a dependency.
    """
    try:
        providers = import_module("runweave.providers")
    except ModuleNotFoundError as error:
        if error.name != "runweave.providers":
            raise
        raise InvalidInput(
            f"The model {name!r} is given by name, which needs the providers. Install "
            "runweave[providers]."
        ) from error
    cache = {"cache": "5m"} if re.match(_HAS_PROMPT_CACHE, name) else {}
    model: Model = providers.from_env(name, retries=_RETRIES, **cache)
    return model
