"""What the model's spans and the journal's have in common."""

import logging
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from opentelemetry.trace import Span, StatusCode

P = ParamSpec("P")
T = TypeVar("T")

Attributes = dict[str, Any]

MAX_NAME = 256
_MAX_TEXT = 32_768


def harmless(function: Callable[P, T]) -> Callable[P, T | None]:
    """Make a function give None instead of raising, as telemetry must never fail a run."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _warn_once(function.__qualname__, type(error).__name__)
            return None

    return guarded


@cache
def _warn_once(place: str, error: str) -> None:
    logging.getLogger("runweave.otel").warning(
        "Telemetry raised %s in %s, so signals are missing. The run goes on.", error, place
    )


def clip(text: str, limit: int = _MAX_TEXT) -> str:
    """Shorten text, and replace any lone surrogate, which an exporter could not encode."""
    text = text[:limit]
    return text if text.isascii() else text.encode(errors="replace").decode()


def known(attributes: Mapping[str, Any]) -> Attributes:
    """Leave out what is None. Names are clipped, as a model or a remote server chooses some."""
    return {
        key: clip(value, MAX_NAME) if isinstance(value, str) else value
        for key, value in attributes.items()
        if value is not None
    }


def mark_failed(span: Span, kind: str, message: str | None) -> None:
    span.set_attributes(known({"error.type": kind}))
    span.set_status(StatusCode.ERROR, message and clip(message))
