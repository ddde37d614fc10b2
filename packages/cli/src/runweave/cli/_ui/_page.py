"""What every page needs: its parameters, paging, links and rendering."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from runweave.core import InvalidInput, Store
from runweave.effect.extend import schema_in_words
from runweave.ops.extend import Pending

from .._terminal import _words
from .._terminal._inbox_items import details_to_review, is_digest, needs_result, sort_of
from .._terminal._output import escape_controls, inline, is_table, plain

T = TypeVar("T")


def templates(location: str) -> Environment:
    """Compile the templates, for the store that `--store` named so."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    words = (_words.ago, _words.amount, _words.counted, _words.dollars, _words.duration)
    of_runs = (_words.cost_of, _words.moment, _words.remark, _words.status_of)
    of_items = (details_to_review, needs_result, schema_in_words, sort_of)
    environment.filters |= {
        word.__name__: word for word in (*words, *of_runs, *of_items, inline, preview)
    }
    environment.filters["json"] = partial(json.dumps, ensure_ascii=False)
    environment.tests |= {"table": is_table, "digest": is_digest}
    environment.tests["pending"] = lambda message: isinstance(message, Pending)
    environment.globals |= {"url": url, "how_to_keep": _words.HOW_TO_KEEP}
    environment.globals["store"] = plain(location) if "://" in location else Path(location).name
    for name in environment.list_templates():
        environment.get_template(name)
    return environment


def render(request: Request, template: str, code: int = 200, /, **values: object) -> HTMLResponse:
    """Give a page. Its `here(...)` links to the same page with some parameters changed."""
    given = {name: request.query_params.getlist(name) for name in request.query_params}
    given = {name: list(filter(None, values)) for name, values in given.items()}
    here = partial(url, request.url.path.rpartition("/")[2] or "./", **given)
    page = request.app.state.templates.get_template(f"{template}.html")
    up = "../" * (request.scope["raw_path"].count(b"/") - 2)  # a wrong address may be deeper
    return HTMLResponse(escape_controls(page.render(values, here=here, up=up)), code)


def url(page: str, /, **parameters: object) -> str:
    """Link to a page. Ids go in the query, where no slash or dot in them means anything."""
    given = {name: value for name, value in parameters.items() if value is not None}
    query = urlencode(given, doseq=True, errors="replace")
    return f"{page}?{query}" if query else page


def preview(data: object) -> str:
    """Give an artifact's values on one line."""
    values = data.values() if isinstance(data, dict) else [data]
    return " · ".join(inline(value) for value in values if value not in (None, "", [], {}))[:200]


def store_of(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


def text(request: Request, name: str) -> str:
    """Give a parameter that must be there."""
    if not (value := request.query_params.get(name)):
        raise InvalidInput(f"This address lacks its {name!r}. Follow a link from the list of runs.")
    return value


def choice(request: Request, name: str, choices: Sequence[str]) -> str | None:
    """Give a parameter that is one of a few words, if it is there."""
    if (value := request.query_params.get(name) or None) not in (None, *choices):
        raise InvalidInput(f"The {name} is one of {', '.join(choices)}.")
    return value


def number(request: Request, name: str) -> int | None:
    if (value := request.query_params.get(name)) is None:
        return None
    if not re.fullmatch("[0-9]{1,17}", value):
        raise InvalidInput(f"The {name!r} in this address must be a whole number.")
    return int(value)


@dataclass(frozen=True, slots=True)
class Slice(Generic[T]):
    """The part of a list that one page shows."""

    items: Sequence[T]
    start: int
    size: int
    total: int


def paged(request: Request, items: Sequence[T], size: int, *, showing: int = 0) -> Slice[T]:
    """Give the page that holds the index `start` of the request, or else `showing`."""
    start = number(request, "start")
    start = min(showing if start is None else start, max(len(items) - 1, 0)) // size * size
    return Slice(items[start : start + size], start, size, len(items))
