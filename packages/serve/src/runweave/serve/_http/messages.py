"""Reading requests and writing responses."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, TypeVar

import anyio
from pydantic import BaseModel, ValidationError
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from runweave.core import InvalidInput
from runweave.core.extend import load_exact_json

from .._problems import Problem, problem_of, server_stopping

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

PROBLEM_JSON = "application/problem+json"


def with_body_limit(request: Request, limit: int) -> Request:
    """Give a request whose body, whoever reads it, is refused as soon as it is too large."""
    too_large = Problem(413, "too_large", f"A request's body has at most {limit:,} bytes.")
    declared, received = request.headers.get("content-length", ""), 0
    if declared.isdecimal() and float(declared) > limit:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > limit:
            raise too_large
        return message

    return Request(request.scope, receive)


def refuse_forms(request: Request) -> None:
    """Refuse what a page of another site can send with the user's cookies, and with no CORS."""
    headers = request.headers
    is_foreign = "origin" in headers and headers.get("sec-fetch-site") != "same-origin"
    is_json = headers.get("content-type", "").lower().startswith("application/json")
    if request.method == "POST" and is_foreign and not is_json:
        raise Problem(415, "not_json", "Send the header `Content-Type: application/json`.")


async def read_json(request: Request) -> Any:
    try:
        return load_exact_json((await request.body()).decode("utf-8-sig") or "{}")
    except (ValueError, RecursionError) as error:
        raise Problem(400, "malformed", f"The body is not JSON in UTF-8: {error}.") from None


def validate(model: type[M], data: Any, what: str = "body") -> M:
    """Check data, naming each faulty field but never quoting its value."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, (what, *each['loc'])))}: {each['msg']}."
            for each in error.errors()[:5]
        )
        raise InvalidInput(" ".join(faults)) from None


def dump(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))  # ASCII, so it can hold any text


def json_response(data: Any, status: int = 200) -> Response:
    return Response(dump(data), status, {"Cache-Control": "no-store"}, "application/json")


def problem_response(error: Exception) -> Response:
    problem = problem_of(error)
    return Response(dump(problem.to_json()), problem.status_code, problem.headers, PROBLEM_JSON)


def event_stream(events: AsyncIterator[Any]) -> Response:
    """Give server-sent events, with pings. It ends when the reader leaves or the server stops."""
    return EventSourceResponse(events, sep="\n")


def reply_stream(
    lines: AsyncIterator[str],
    ending: Callable[[Problem], Iterable[str]],
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Stream to a client that would take a stream that is cut off for a whole one.

    If `lines` raises or the server stops, the client gets the lines of `ending`.
    """
    stopping = anyio.Event()

    async def guarded() -> AsyncIterator[str]:
        stop = asyncio.ensure_future(stopping.wait())
        tasks: list[asyncio.Future[Any]] = [stop]
        try:
            while True:
                tasks = [stop, line := asyncio.ensure_future(anext(lines, None))]
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                if not line.done():
                    raise server_stopping()
                if (text := line.result()) is None:
                    return
                yield text
        except Exception as error:
            for text in ending(problem_of(error)):
                yield text
        finally:
            for task in tasks:
                task.cancel()

    return EventSourceResponse(
        guarded(), headers=headers, sep="\n", shutdown_event=stopping, shutdown_grace_period=1
    )


async def for_at_most(seconds: float, items: AsyncIterator[T]) -> AsyncIterator[T]:
    """Pass items on until the time is up."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while clock() < deadline:
        try:
            async with asyncio.timeout_at(deadline):
                item = await anext(items)
        except (TimeoutError, StopAsyncIteration):
            return
        yield item
