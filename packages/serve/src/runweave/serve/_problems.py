"""Errors as problem JSON (RFC 9457), which never has a traceback or a foreign error's text."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from starlette.exceptions import HTTPException

from runweave.core import (
    Conflict,
    Erased,
    InvalidInput,
    JsonObject,
    NotFound,
    RunweaveError,
    StorageError,
)
from runweave.service.conversations import QueueFull

LOG = logging.getLogger("runweave.serve")
TRY_SOON = {"Retry-After": "1"}


class Problem(HTTPException):
    """An error as its caller is told of it. `kind` is a word for programs to go by."""

    def __init__(
        self, status: int, kind: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, detail, headers)
        self.kind = kind

    def to_json(self) -> JsonObject:
        title = HTTPStatus(self.status_code).phrase
        about = {"type": "about:blank", "title": title, "status": self.status_code}
        return about | {"kind": self.kind, "detail": self.detail}


_STATUSES: dict[type[RunweaveError], int] = {
    InvalidInput: 422,
    NotFound: 404,
    Erased: 410,
    Conflict: 409,
}


def server_stopping() -> Problem:
    return Problem(503, "stopping", "The server is stopping. Ask again, and the reply goes on.")


def problem_of(error: Exception) -> Problem:
    """Say what a caller may know of an error. One that is not theirs is only logged."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):  # the router's, or one that `authenticate` raised
        kind = HTTPStatus(error.status_code).name.lower()
        return Problem(error.status_code, kind, str(error.detail), error.headers)
    if isinstance(error, QueueFull):
        return Problem(429, "queue_full", error.message, TRY_SOON)
    for known, status in _STATUSES.items():
        if isinstance(error, known):
            return Problem(status, error.kind, error.message)
    LOG.error("A request failed", exc_info=error)
    if isinstance(error, StorageError):
        return Problem(503, "storage", "The store cannot be reached. Try again.", TRY_SOON)
    return Problem(500, "internal", "The request failed. The server's log has the cause.")
