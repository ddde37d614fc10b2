"""The table of pages, and the one place where an error becomes a page."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from runweave.core import Conflict, InvalidInput, NotFound, RunweaveError, Store
from runweave.effect import Withdrawn

from .._terminal._errors import explain
from . import _contexts, _conversations, _decisions, _inbox, _overview, _queue, _runs
from ._page import render, templates

_PROBLEMS = {
    Withdrawn: (410, "This request was withdrawn"),
    NotFound: (404, "Not found"),
    InvalidInput: (400, "That cannot be done"),
    Conflict: (409, "Already decided"),
}


def make_app(store: Store, location: str) -> Starlette:
    """Give the viewer, unguarded. Its paths are all one deep, so that links can be relative."""
    app = Starlette(
        routes=[
            Route("/", _runs.runs),
            Route("/run", _runs.run),
            Route("/transcript", _runs.transcript),
            Route("/inbox", _inbox.inbox),
            Route("/waiting", _inbox.waiting),
            Route("/reply", _inbox.reply, methods=["POST"]),
            Route("/progress", _inbox.progress),
            Route("/decisions", _decisions.decisions),
            Route("/decisions.csv", _decisions.export),
            Route("/queue", _queue.queue),
            Route("/cancel", _queue.cancel, methods=["GET", "POST"]),
            Route("/retry", _queue.retry, methods=["GET", "POST"]),
            Route("/overview", _overview.overview),
            Route("/conversations", _conversations.conversations),
            Route("/conversation", _conversations.conversation),
            Route("/sessions", _contexts.sessions),
            Route("/context", _contexts.artifacts),
            Route("/history", _contexts.history),
            Route("/artifact", _contexts.artifact),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ],
        exception_handlers=dict.fromkeys([HTTPException, RunweaveError, Exception], _problem),
    )
    app.state.store, app.state.templates = store, templates(location)
    app.state.contexts = _contexts.Loader(store)
    return app


async def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, title, message = error.status_code, error.detail, "The viewer has no such page."
    else:
        known = (problem for kind, problem in _PROBLEMS.items() if isinstance(error, kind))
        (status, title), message = next(known, (500, "This cannot be shown")), explain(error)
    run = request.query_params.get("item", "").rpartition(":")[0] if status in (409, 410) else ""
    return render(request, "problem", status, title=title, message=message, run=run)
