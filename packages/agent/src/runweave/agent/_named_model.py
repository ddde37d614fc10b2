"""Connects a model that an agent was given by name."""

import re
from importlib import import_module

from runweave.core import InvalidInput
from runweave.model import Model

_RETRIES = 2  # as in the vendors' own SDKs
_HAS_PROMPT_CACHE = r"anthropic:|(bedrock|vertex):.*claude-[a-z]+-\d"


def model_named(name: str) -> Model:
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
