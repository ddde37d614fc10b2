"""The OpenAPI document, which follows from the routes' declarations."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from runweave.core import JsonObject

from .._access.access import Directory
from .messages import PROBLEM_JSON
from .route import Route, Shape

_IN_PATH = re.compile(r"\{(\w+)(?::path)?\}")
_ACCOUNT = {
    "name": "account",
    "in": "query",
    "description": "The account to act within, for a caller who has the right `all_accounts`.",
    "schema": {"type": "string"},
}


class ProblemDetails(Shape):
    """An error, as in RFC 9457."""

    type: str
    title: str
    status: int
    kind: str
    """A word for programs to go by, such as `not_found` or `queue_full`."""
    detail: str
    """What went wrong, and the way out."""


def openapi(routes: Iterable[Route], directory: Directory, prefix: str) -> JsonObject:
    paths: dict[str, JsonObject] = {}
    models: dict[Any, None] = {ProblemDetails: None}
    for route in routes:
        path = _IN_PATH.sub(r"{\1}", route.path)
        paths.setdefault(path, {})[route.method.lower()] = _operation(route, directory)
        models |= dict.fromkeys(filter(None, (route.parameters.get("body"), route.returns)))
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "runweave", "version": "1"},
        "servers": [{"url": prefix or "/"}],
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, directory: Directory) -> JsonObject:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    content = _content("application/json", route.returns)
    if route.is_stream:
        content = {"text/event-stream": {}} | (content if route.returns else {})
    operation: JsonObject = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": description,
        "parameters": _parameters(route, directory),
        "responses": {
            str(route.status): {"description": summary, "content": content},
            "default": {
                "description": "An error.",
                "content": _content(PROBLEM_JSON, ProblemDetails),
            },
        },
    }
    if route.may_be_empty:
        operation["responses"]["204"] = {"description": "There is none."}
    if (body := route.parameters.get("body")) is not None:
        is_required = any(field.is_required() for field in body.model_fields.values())
        described = _content("application/json", body)
        operation["requestBody"] = {"required": is_required, "content": described}
    return operation | ({"security": []} if route.is_public else {})


def _parameters(route: Route, directory: Directory) -> list[JsonObject]:
    known = {"agent": directory.agents, "program": directory.programs}
    found: list[JsonObject] = []
    for name in _IN_PATH.findall(route.path):
        schema = {"enum": known[name]} if known.get(name) else {"minLength": 1}
        about = {"name": name, "in": "path", "required": True}
        found.append(about | {"schema": {"type": "string"} | schema})
    if (query := route.parameters.get("query")) is not None:
        fields = query.model_json_schema()["properties"].items()
        found += [{"name": name, "in": "query", "schema": schema} for name, schema in fields]
    return found + ([_ACCOUNT] if "access" in route.parameters else [])


def _content(media_type: str, model: type[BaseModel] | None) -> JsonObject:
    schema = {"$ref": f"#/components/schemas/{model.__name__}"} if model else {"type": "object"}
    return {media_type: {"schema": schema}}
