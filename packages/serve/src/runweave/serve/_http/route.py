"""Declares a route. What its function asks for, by parameter name, is all that it is given.

access      the service as the caller may use it. Without this it can reach no stored work.
directory   the names of the agents and programs
body, query those parts of the request, checked against the annotated model
request, limits, and the names in the path
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict

Handler = Callable[..., Awaitable[Any]]
CONVERSATION = "/v1/agents/{agent}/conversations/{id:path}"


class Body(BaseModel):
    """A body in which a misspelt field is an error."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Shape(BaseModel):
    """A query, a response, or a body that may have more fields."""

    model_config = ConfigDict(use_attribute_docstrings=True)


@dataclass(frozen=True)
class Route:
    """`returns` describes its JSON. One that `waits` counts as an open stream."""

    method: str
    path: str
    handler: Handler
    status: int = 200
    returns: type[BaseModel] | None = None
    is_stream: bool = False
    waits: bool = False
    is_public: bool = False
    may_be_empty: bool = False
    """Whether it may answer 204."""

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The annotation of each of its function's parameters."""
        found = inspect.signature(self.handler).parameters
        return {name: each.annotation for name, each in found.items()}


def route(method: str, path: str, **options: Any) -> Callable[[Handler], Route]:
    return lambda handler: Route(method, path, handler, **options)
