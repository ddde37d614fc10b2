"""Connects a model that an agent was given by name."""

from importlib import import_module

from runweave.core import InvalidInput
from runweave.model import Model


def model_named(name: str) -> Model:
    """Connect to `PROVIDER:MODEL`. The import is by name, since no provider is a dependency."""
    try:
        providers = import_module("runweave.providers")
    except ModuleNotFoundError as error:
        if error.name != "runweave.providers":
            raise
        raise InvalidInput(
            f"The model {name!r} is given by name, which needs the providers. Install "
            "runweave[providers]."
        ) from error
    model: Model = providers.from_env(name)
    return model
