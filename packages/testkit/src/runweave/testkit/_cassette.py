"""A scripted HTTP/1.1 server on loopback, for testing clients over real sockets.

The server has a thread and an event loop of its own, so it also answers code that blocks or that
starts loops itself, as `run_sync` does. All its state is written on that thread.
"""

import asyncio
import hmac
import json
import os
import socket
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote_plus

from runweave.core import InvalidInput, RunweaveError

__all__ = ["CapturedRequest", "Cassette", "CassetteMismatch", "Exchange", "HttpReply", "Pause"]

_SECRETS = frozenset(
    {"authorization", "proxy-authorization", "cookie", "api-key", "x-api-key", "x-goog-api-key"}
    | {"x-amz-security-token"}
)
_REDACTED = "[redacted]"
_MAX_BODY = 256 * 2**20


class CassetteMismatch(RunweaveError, AssertionError):
    """The requests that a cassette received are not those it was scripted for."""

    kind = "cassette_mismatch"


@dataclass(frozen=True, slots=True)
class Pause:
    """Holds back the rest of a reply for some seconds, or else until `Cassette.release`."""

    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class HttpReply:
    """A scripted response. Each chunk is sent on its own, and may end in mid-character.

    With `disconnect`, the connection drops after the last chunk, before the body's proper end.
    """

    chunks: Sequence[bytes | str | Pause] = ()
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    disconnect: bool = False

    @classmethod
    def json(
        cls, body: object, *, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> Self:
        """Reply with one JSON value."""
        typed = {"content-type": "application/json", **(headers or {})}
        return cls([json.dumps(body)], status, typed)

    @classmethod
    def sse(
        cls, *events: object, headers: Mapping[str, str] | None = None, disconnect: bool = False
    ) -> Self:
        """Reply with server-sent events. A string is an event's data; other values become JSON."""
        typed = {"content-type": "text/event-stream", **(headers or {})}
        return cls([_frame("data: {}\n\n", event) for event in events], 200, typed, disconnect)

    @classmethod
    def ndjson(
        cls, *lines: object, headers: Mapping[str, str] | None = None, disconnect: bool = False
    ) -> Self:
        """Reply with one JSON value a line. A string is sent as it is."""
        typed = {"content-type": "application/x-ndjson", **(headers or {})}
        return cls([_frame("{}\n", line) for line in lines], 200, typed, disconnect)


def _frame(form: str, item: object) -> str | Pause:
    if isinstance(item, Pause):
        return item
    return form.format(item if isinstance(item, str) else json.dumps(item, ensure_ascii=False))


@dataclass(frozen=True, slots=True)
class Exchange:
    """An expected request and its reply.

    The query is compared only if `path` has one, and the body only if `json` is given.
    """

    path: str
    reply: HttpReply
    json: object = field(default=None, kw_only=True, repr=False)
    method: str = field(default="POST", kw_only=True)


@dataclass(frozen=True, slots=True)
class CapturedRequest:
    """A request as it arrived, but for its secrets. Header names are in lower case."""

    method: str
    path: str
    """With the query, if there is one."""
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    _salt: bytes = field(repr=False, compare=False)
    _digests: frozenset[bytes] = field(repr=False, compare=False)

    @property
    def json(self) -> Any:
        """The body, parsed."""
        return json.loads(self.body)

    def sent(self, name: str, secret: str) -> bool:
        """Return whether the redacted header or query parameter `name` had exactly this value."""
        return _digest(self._salt, name, secret) in self._digests


def _digest(salt: bytes, name: str, secret: str) -> bytes:
    return hmac.digest(salt, f"{name.lower()}\n{secret}".encode(), "sha256")


class Cassette:
    """Serves exchanges in order at `url`, inside `with` or `async with`.

    Leaving the block closes every socket and, unless the block raised, calls `verify`. With
    `repeat`, the only exchange answers any number of requests, also at once. `redact` names further
    headers and query parameters that hold secrets. A request body may have up to 256 MiB.
    """

    def __init__(self, *exchanges: Exchange, repeat: bool = False, redact: Iterable[str] = ()):
        if repeat and len(exchanges) != 1:
            raise InvalidInput(f"A repeating cassette takes one exchange, not {len(exchanges)}.")
        self.requests: list[CapturedRequest] = []
        self.accepted = 0
        """How many requests have arrived."""
        self.completed = 0
        """How many replies were sent to their end."""
        self.peak = 0
        """The most requests that were being answered at once."""
        self.connections = 0
        """How many connections are open now."""
        self._exchanges = exchanges
        self._repeat = repeat
        names = [redact] if isinstance(redact, str) else redact
        self._secrets = _SECRETS | {"key"} | {name.lower() for name in names}
        self._problems: list[str] = []
        self._answering = 0
        self._port: int | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed, self._released, self._stop = (asyncio.Event() for _ in range(3))

    @property
    def url(self) -> str:
        """The server's address, ending in a slash."""
        if self._port is None:
            raise InvalidInput("The cassette has no address yet. Open it with `with` first.")
        return f"http://127.0.0.1:{self._port}/"

    def __enter__(self) -> Self:
        if self._port is not None:
            raise InvalidInput("A cassette plays once. Make a new one.")
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        listener.setblocking(False)
        self._port = listener.getsockname()[1]
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._run, args=[listener], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if kind is None:
            self.verify()
        elif isinstance(error, BaseException):  # a mismatch is often why the client failed
            for problem in self._problems:
                error.add_note(problem)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, error: object, tb: object) -> None:
        self.__exit__(kind, error, tb)

    def verify(self) -> None:
        """Raise `CassetteMismatch` for any mismatched or extra request, or unused exchange."""
        unused = [
            f"Exchange {number}, {e.method} {self._hide_query(e.path, [])}, was never requested."
            for number, e in enumerate(self._exchanges[self.accepted :], self.accepted + 1)
        ]
        if self._problems or unused:
            raise CassetteMismatch("\n".join(self._problems + unused))

    def release(self) -> None:
        """End every `Pause()` that has no length, now and from now on."""
        self._loop.call_soon_threadsafe(self._released.set)

    async def until(
        self, *, accepted: int = 0, completed: int = 0, connections: int | None = None
    ) -> None:
        """Wait for at least that many requests and replies, and exactly that many connections."""

        async def watch() -> None:
            while (
                self.accepted < accepted
                or self.completed < completed
                or connections not in (None, self.connections)
            ):
                self._changed.clear()
                await self._changed.wait()

        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(watch(), self._loop))

    def _run(self, listener: socket.socket) -> None:
        with listener, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))  # the runner cancels the connections that are left

    async def _serve(self, listener: socket.socket) -> None:
        def accept() -> None:
            with suppress(BlockingIOError, ConnectionError):
                while True:
                    self._adopt(listener.accept()[0])

        self._loop.add_reader(listener, accept)
        await self._stop.wait()
        self._loop.remove_reader(listener)

    def _adopt(self, peer: socket.socket) -> None:
        def closed(task: asyncio.Task[None]) -> None:
            peer.close()
            self._tasks.discard(task)
            self.connections -= 1
            self._changed.set()

        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connections += 1
        self._changed.set()
        task = asyncio.create_task(self._handle_connection(peer))
        self._tasks.add(task)
        task.add_done_callback(closed)

    async def _handle_connection(self, peer: socket.socket) -> None:
        """Read on while a reply is being sent, so as to notice a client that hangs up."""
        reader, writer = await asyncio.open_connection(sock=peer)
        answer: asyncio.Task[None] | None = None
        try:
            while True:
                request = self._capture(*await _read_request(reader))
                if answer is not None:
                    await answer
                answer = asyncio.create_task(self._answer(request, writer))
        except (asyncio.IncompleteReadError, OSError):
            pass
        except (ValueError, asyncio.LimitOverrunError):
            self._problems.append("A request was not valid HTTP/1.1, or was too large.")
        finally:
            if answer is not None:
                answer.cancel()
            writer.transport.abort()

    async def _answer(self, request: CapturedRequest, writer: asyncio.StreamWriter) -> None:
        reply = self._match(request)
        self._answering += 1
        self.peak = max(self.peak, self._answering)
        self._changed.set()
        try:
            with suppress(OSError):
                await self._send(reply, request, writer)
        finally:
            self._answering -= 1
            self._changed.set()

    async def _send(
        self, reply: HttpReply, request: CapturedRequest, writer: asyncio.StreamWriter
    ) -> None:
        headers = {name.lower(): value for name, value in reply.headers.items()}
        bodiless = request.method == "HEAD" or reply.status in (204, 304)
        if chunked := not bodiless and "content-length" not in headers:
            headers["transfer-encoding"] = "chunked"
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        writer.write(f"HTTP/1.1 {reply.status} \r\n{head}\r\n".encode())
        for chunk in () if bodiless else reply.chunks:
            if isinstance(chunk, Pause):
                seconds = chunk.seconds
                await (self._released.wait() if seconds is None else asyncio.sleep(seconds))
            elif data := chunk.encode() if isinstance(chunk, str) else chunk:
                writer.write(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)
                await writer.drain()
        if not reply.disconnect:
            self.completed += 1  # first, so that a client with the whole reply sees it counted
            writer.write(b"0\r\n\r\n" if chunked else b"")
        if reply.disconnect or request.headers.get("connection", "").lower() == "close":
            writer.close()

    def _match(self, request: CapturedRequest) -> HttpReply:
        position = 0 if self._repeat else self.accepted
        self.requests.append(request)
        self.accepted += 1
        if position >= len(self._exchanges):
            fault = f"is extra: the cassette has {len(self._exchanges)} exchanges"
        elif not (fault := self._compare(request, self._exchanges[position])):
            return self._exchanges[position].reply
        problem = f"Request {self.accepted}, {request.method} {request.path}, {fault}."
        self._problems.append(problem)
        return HttpReply.json({"error": {"message": problem}}, status=400)

    def _compare(self, request: CapturedRequest, expected: Exchange) -> str:
        secrets: list[tuple[str, str]] = []
        path = self._hide_query(expected.path, secrets)
        found = request.path if "?" in path else request.path.partition("?")[0]
        if (request.method, found) != (expected.method, path):
            return f"should be {expected.method} {path}"
        if not all(request.sent(*secret) for secret in secrets):
            return "has another secret in its query"
        if expected.json is None:
            return ""
        try:
            place = _difference(request.json, expected.json, "$")
        except (ValueError, RecursionError):
            return "should have a JSON body"
        return place and f"differs from the expected body at {place}"

    def _capture(
        self, method: str, target: str, fields: list[tuple[str, str]], body: bytes
    ) -> CapturedRequest:
        secrets = [(name, value) for name, value in fields if name in self._secrets]
        path = self._hide_query(target, secrets)
        headers = {name: _REDACTED if name in self._secrets else value for name, value in fields}
        salt = os.urandom(16)
        digests = frozenset(_digest(salt, *secret) for secret in secrets)
        return CapturedRequest(method, path, headers, body, salt, digests)

    def _hide_query(self, target: str, secrets: list[tuple[str, str]]) -> str:
        path, mark, query = target.partition("?")
        pairs = query.split("&")
        for position, pair in enumerate(pairs):
            name, _, value = map(unquote_plus, pair.partition("="))
            if name.lower() in self._secrets:
                secrets.append((name, value))
                pairs[position] = f"{name}={_REDACTED}"
        return path + mark + "&".join(pairs)


async def _read_request(
    reader: asyncio.StreamReader,
) -> tuple[str, str, list[tuple[str, str]], bytes]:
    first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
    method, target, _ = first.split(" ")
    fields = [(name.lower(), value.strip()) for name, value in (x.split(":", 1) for x in lines)]
    headers, body = dict(fields), bytearray()

    async def take(size: int) -> bytes:
        if len(body) + size > _MAX_BODY:
            raise ValueError
        return await reader.readexactly(size)

    if "transfer-encoding" not in headers:
        return method, target, fields, await take(int(headers.get("content-length", 0)))
    while size := int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
        body += (await take(size + 2))[:-2]
    await reader.readuntil(b"\r\n")
    return method, target, fields, bytes(body)


def _difference(found: object, expected: object, place: str) -> str:
    """Name the first place where two JSON values differ. Values may be secret, so none is shown."""
    if isinstance(found, dict) and isinstance(expected, dict):
        pairs = [(f".{k}", found.get(k, ...), expected.get(k, ...)) for k in expected | found]
    elif isinstance(found, list) and isinstance(expected, list | tuple):
        if len(found) != len(expected):
            return f"{place} ({len(found)} items, not {len(expected)})"
        pairs = [(f"[{n}]", item, expected[n]) for n, item in enumerate(found)]
    else:
        same = found == expected and isinstance(found, bool) == isinstance(expected, bool)
        return "" if same else place
    return next(filter(None, (_difference(a, b, place + step) for step, a, b in pairs)), "")
