"""One POST at a time per client, read ahead by a task of its own.

A single httpx pool slows down with the square of its connections, so each request in flight takes
a client from a stack. Connections belong to an event loop, so each loop has its own stack.
"""

import asyncio
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from copy import copy
from functools import cache
from typing import Any, Self, cast
from weakref import WeakKeyDictionary, ref

import anyio
import httpx

from runweave.core import DeadlineExceeded, RunweaveError
from runweave.model import InvalidRequest, ProtocolError, TransportError

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS = 30
_LINGER_SECONDS = 0.1
_READ_AHEAD_BYTES = 2**18
_MOST_IDLE_CLIENTS = 256

_Stack = list[httpx.AsyncClient]
_Watch = tuple[asyncio.AbstractEventLoop, AsyncGenerator[None, None]]
_WATCHED: WeakKeyDictionary[httpx.AsyncClient, _Watch] = WeakKeyDictionary()
"""Each user's client, which several models may share, and the loop that owns its connections."""


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def _close_with_loop(stack: _Stack) -> AsyncGenerator[None, None]:
    """Close the clients when the event loop ends, which is when it closes this generator."""
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            while stack:
                await stack.pop().aclose()


async def _disconnect_with_loop(client: ref[httpx.AsyncClient]) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        # httpx has no public way to close a client's connections and leave the client usable.
        held = getattr(client(), "_transport", None), *getattr(client(), "_mounts", {}).values()
        with anyio.CancelScope(shield=True):
            for transport in held:
                if isinstance(transport, httpx.AsyncHTTPTransport):
                    await transport.aclose()


async def _disconnect_when_loop_ends(client: httpx.AsyncClient) -> None:
    """See that a user's client keeps no connection of this event loop for the next to trip on."""
    loop = asyncio.get_running_loop()
    if (watched := _WATCHED.get(client)) is None or watched[0].is_closed():
        _WATCHED[client] = watched = loop, _disconnect_with_loop(ref(client))
        await anext(watched[1])


class Http:
    """Posts to paths under one base URL."""

    def __init__(
        self, base_url: str, client: httpx.AsyncClient | None, idle_timeout: float | None
    ) -> None:
        try:
            self.url = httpx.URL(base_url.strip())
            valid = self.url.scheme in ("http", "https") and 0 <= (self.url.port or 0) < 2**16
        except (httpx.InvalidURL, ValueError, AttributeError):
            valid = False
        if not valid or not self.url.host:
            raise InvalidRequest(
                "base_url must be an HTTP or HTTPS address, such as 'http://127.0.0.1:8080/v1/'."
            )
        if any(re.fullmatch(r"(api[-_]?)?key", name, re.IGNORECASE) for name in self.url.params):
            raise InvalidRequest(
                "base_url holds a key, and addresses are logged. Pass it in api_key= or headers=."
            )
        if not (client is None or isinstance(client, httpx.AsyncClient)):
            raise InvalidRequest("client must be an httpx.AsyncClient.")
        if not (idle_timeout is None or (type(idle_timeout) in (int, float) and idle_timeout > 0)):
            raise InvalidRequest("idle_timeout must be a positive number of seconds, or None.")
        self.login = (self.url.username, self.url.password) if self.url.userinfo else None
        """Taken out of the address, which httpx logs."""
        self.url = self.url.copy_with(userinfo=b"")
        self.timeout = httpx.Timeout(idle_timeout, connect=_CONNECT_SECONDS, pool=None)
        self._shared = client
        self._urls: dict[str, httpx.URL] = {}
        self._stacks: dict[object, tuple[_Stack, AsyncGenerator[None, None]]] = {}

    def __deepcopy__(self, memo: object) -> Self:
        """Share the user's client, if any, and none of our own connections."""
        copied = copy(self)
        copied._stacks = {}
        return copied

    def post(self, path: str, body: bytes, headers: Mapping[str, str]) -> "Download":
        """Return a request that is sent on entering `async with`. `path` may have a query."""
        return Download(self, self.address(path), body, headers)

    def address(self, path: str) -> httpx.URL:
        """Return the whole URL of a path."""
        if path not in self._urls:
            root, _, query = self.url.raw_path.partition(b"?")
            target = root.rstrip(b"/") + b"/" + path.encode()
            if query:
                target += (b"&" if "?" in path else b"?") + query
            self._urls[path] = self.url.copy_with(raw_path=target)
        return self._urls[path]

    async def aclose(self) -> None:
        """Close this loop's idle connections now, and the others as their requests end."""
        if entry := self._stacks.pop(asyncio.get_running_loop(), None):
            await entry[1].aclose()

    @asynccontextmanager
    async def borrow(self, download: "Download") -> AsyncIterator[httpx.AsyncClient]:
        if self._shared is not None:
            if self._shared.is_closed:
                raise InvalidRequest("The httpx client given to this model is closed.")
            await _disconnect_when_loop_ends(self._shared)
            yield self._shared
            return
        loop = asyncio.get_running_loop()
        if (entry := self._stacks.get(loop)) is None:
            for old in list(self._stacks):
                if cast(asyncio.AbstractEventLoop, old).is_closed():
                    self._stacks.pop(old, None)
            stack: _Stack = []
            entry = self._stacks[loop] = stack, _close_with_loop(stack)
            await anext(entry[1])
        stack = entry[0]
        client = stack.pop() if stack else self._new_client()
        try:
            yield client
        finally:
            wanted = self._stacks.get(loop) is entry and len(stack) < _MOST_IDLE_CLIENTS
            # llama.cpp drops a connection after a stream without saying so, failing the next call.
            if wanted and download.headers.get("server") != "llama.cpp":
                stack.append(client)
            else:
                with anyio.CancelScope(shield=True):
                    await client.aclose()

    def _new_client(self) -> httpx.AsyncClient:
        local = self.url.host in _LOOPBACK  # which no proxy can reach
        unused = local and self.url.scheme == "http"  # and loading certificates is slow
        try:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if unused else _tls()
            return httpx.AsyncClient(verify=tls, trust_env=not local)
        except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
            raise TransportError(  # its text may hold the proxy's password
                f"No HTTP client could be made ({type(error).__name__}). Check the *_PROXY and "
                "SSL_CERT_* variables; a SOCKS proxy needs httpx[socks].",
                retry="safe",
            ) from None


class Download:
    """A response in progress. Leaving its `async with` ends the task that reads it.

    httpx hands over one HTTP chunk at a time. The task gathers all that a network read brought, so
    the reader pays for its guard and its generators once for the lot. No httpx error escapes.
    """

    def __init__(self, http: Http, url: httpx.URL, body: bytes, headers: Mapping[str, str]) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.size = 0
        """How many bytes have been read."""
        self.finished = False
        """Set by a reader who has all it wants, so that the connection may be kept."""
        self._http = http
        self._request = url, body, headers
        self._buffer = bytearray()
        self._arrived, self._taken = asyncio.Event(), asyncio.Event()
        self._ended = False
        self._failure: Exception | None = None

    async def __aenter__(self) -> Self:
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._run())
        try:
            await self._arrived.wait()
            if not self.status:
                await self.read()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self.finished and not self._task.done():
                await asyncio.wait([self._task], timeout=_LINGER_SECONDS)
        finally:
            if not self._task.done():
                self._scope.cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([self._task])

    async def read(self) -> bytes:
        """Return all that has arrived, waiting for some; `b""` means that the body has ended."""
        while not self._buffer:
            if self._failure is not None:
                raise self._failure
            if self._ended:
                return b""
            self._arrived.clear()
            await self._arrived.wait()
        data = bytes(self._buffer)
        self.size += len(data)
        self._buffer.clear()
        self._taken.set()
        return data

    async def read_all(self, limit: int) -> bytes | None:
        """Return the whole body, or None if it has more than `limit` bytes."""
        body = bytearray()
        while data := await self.read():
            body += data
            if len(body) > limit:
                return None
        return bytes(body)

    async def _run(self) -> None:
        try:
            with self._scope:
                await self._fetch()
        except (httpx.HTTPError, httpx.StreamError, OSError) as error:
            self._failure = self._translate(error)
            self._failure.__cause__ = error
        except Exception as error:
            self._failure = error
            if isinstance(error, RuntimeError) and "event loop" in str(error).lower():
                self._failure = TransportError(
                    "The httpx client given to this model holds a connection of another event "
                    "loop. Make a client for each loop, or pass none."
                )
        finally:
            self._ended = True
            self._arrived.set()

    async def _fetch(self) -> None:
        url, body, headers = self._request
        timeout = self._http.timeout
        async with (
            self._http.borrow(self) as client,
            client.stream(
                "POST", url, content=body, headers=headers, timeout=timeout, follow_redirects=False
            ) as response,
            aclosing(cast(AsyncGenerator[bytes, Any], response.aiter_bytes())) as chunks,
        ):
            self.status, self.headers = response.status_code, dict(response.headers.items())
            self._arrived.set()
            async for chunk in chunks:
                self._buffer += chunk
                self._arrived.set()
                if len(self._buffer) > _READ_AHEAD_BYTES:
                    self._taken.clear()
                    await self._taken.wait()

    def _translate(self, error: Exception) -> RunweaveError:
        place, name = self._http.url.netloc.decode(), type(error).__name__
        if isinstance(error, httpx.ConnectTimeout):
            return DeadlineExceeded(
                f"Connecting to {place} took over {_CONNECT_SECONDS} s. Check base_url.",
                retry="safe",
            )
        if isinstance(error, httpx.TimeoutException):
            return DeadlineExceeded(f"{place} went silent. Call again, or raise idle_timeout.")
        if isinstance(error, httpx.ConnectError | httpx.ProxyError):
            return TransportError(
                f"Could not connect to {place} ({str(error) or name}). Check base_url, and that "
                "the server is running.",
                retry="safe",
            )
        if isinstance(error, httpx.DecodingError):
            return ProtocolError(f"The reply from {place} could not be decompressed. Call again.")
        return TransportError(f"The connection to {place} broke ({name}). Call again.")
