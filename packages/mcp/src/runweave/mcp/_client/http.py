"""The Streamable HTTP transport: the SDK's own, on an HTTP client that checks each response."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import httpx2

from mcp.client.auth import OAuthFlowError
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import streamable_http_client
from runweave.core import InvalidInput, RetrySafety

from .._protocol.errors import (
    MAX_MESSAGE,
    AuthenticationError,
    HttpFailure,
    HttpStatusError,
    McpError,
    McpProtocolError,
    McpTransportError,
    SessionExpired,
    oversized,
)

_COURTESY = httpx2.Timeout(2.0).as_dict()
_CANCEL = b'{"jsonrpc":"2.0","method":"notifications/cancelled"'
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:(?! )[ -~]*(?<! )", re.ASCII)
_NO_PROXY = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
_UNAVAILABLE = frozenset({408, 429, 502, 503, 504})


@dataclass(frozen=True, slots=True)
class Http:
    """A server to reach over Streamable HTTP. `auth` is any auth object of the SDK or httpx2."""

    url: str = field(repr=False)
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    auth: httpx2.Auth | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            url = httpx2.URL(self.url)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise InvalidInput(
                "A server's URL starts with http:// or https://. To start a program, give a list "
                "of it and its arguments."
            )
        for name, value in self.headers.items():
            if not isinstance(value, str) or not _HEADER.fullmatch(f"{name}:{value}"):
                raise InvalidInput(
                    f"The header {str(name).partition(':')[0]!r} must be one line of ASCII, with "
                    "no outer spaces. Check it, and that any token in it is not empty."
                )
        if not isinstance(self.auth, httpx2.Auth | None):
            raise InvalidInput("`auth` takes an auth object. Send a bare token in `headers`.")


@asynccontextmanager
async def open_http(
    target: Http, peer: str, end_notices: Callable[[McpError], None]
) -> AsyncIterator[Any]:
    """Return the transport's streams. `end_notices` is called when notices stop."""
    try:
        http = _CheckingClient(target, peer, end_notices)
    except (ImportError, ValueError, OSError, httpx2.InvalidURL) as error:
        raise McpTransportError(  # its text may hold the proxy's password
            f"{peer} got no HTTP client ({type(error).__name__}). Check the *_PROXY and SSL_CERT_* "
            "variables; a SOCKS proxy needs httpx2[socks]."
        ) from None
    async with (
        http,
        streamable_http_client(
            target.url,
            http_client=http,
            max_sse_event_size=MAX_MESSAGE,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


class _CheckingClient(httpx2.AsyncClient):
    """Checks each response after authentication, before the SDK discards its status code."""

    def __init__(self, target: Http, peer: str, end_notices: Callable[[McpError], None]) -> None:
        super().__init__(
            headers=dict(target.headers),
            auth=target.auth,
            mounts=_NO_PROXY,
            timeout=httpx2.Timeout(None, connect=10),  # operations have their own timeouts
            # A request on a connection that the server is just closing would be in doubt.
            limits=httpx2.Limits(max_keepalive_connections=20, keepalive_expiry=2),
        )
        self._peer, self._end_notices, self._listened = peer, end_notices, False

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        body = await request.aread()  # after a redirect it is a stream
        if request.method == "DELETE" or body.startswith(_CANCEL):
            request.extensions["timeout"] = _COURTESY
            with suppress(httpx2.TransportError):  # nothing depends on the answer
                if _moved(response := await super().send(request, **options)):
                    return response
                await response.aclose()
            return httpx2.Response(204, request=request)
        if request.method == "GET":
            return await self._listen(request, options)
        # A later round of a call follows one that the server has worked on.
        first = not any(k in body for k in (b'"requestState"', b'"inputResponses"'))
        unsent: RetrySafety = "safe" if first else "unknown"
        response = await self._post(request, options, unsent)
        if response.next_request is None and not _is(response, "text/event-stream"):
            response = await self._read(response)
        if error := self._fault(request, response, unsent):
            await response.aclose()
            raise HttpFailure(error)
        return response

    async def _post(
        self, request: httpx2.Request, options: dict[str, Any], unsent: RetrySafety
    ) -> httpx2.Response:
        try:
            return await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
            message = f"{self._peer} could not be reached. Check its URL, and that it is running."
            raise HttpFailure(McpTransportError(message, retry=unsent)) from None
        except Exception as error:
            if self.auth is None or (isinstance(error, httpx2.RequestError) and not _oauth(error)):
                raise
            message = f"Signing in to {self._peer} failed ({type(error).__name__}). Check `auth`."
            retry = unsent if _oauth(error) else "unknown"  # others may fail after the reply
            raise HttpFailure(AuthenticationError(message, retry=retry)) from None

    async def _listen(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        lost = McpTransportError(f"{self._peer} no longer sends notices. Subscribe and read again.")
        try:
            response = await super().send(request, **options)
        except httpx2.TransportError:
            self._end_notices(lost)
            raise
        if self._listened and response.status_code == 404:
            self._end_notices(
                SessionExpired(f"{self._peer} has ended the session. Subscribe again.")
            )
        elif self._listened and response.is_error:
            self._end_notices(lost)
        self._listened |= response.is_success
        return response

    async def _read(self, response: httpx2.Response) -> httpx2.Response:
        body = bytearray()
        async with aclosing(response):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_MESSAGE:
                    raise HttpFailure(oversized(self._peer))
        response.headers.pop("content-encoding", None)
        status, headers, request = response.status_code, response.headers, response.request
        return httpx2.Response(status, headers=headers, content=bytes(body), request=request)

    def _fault(
        self, request: httpx2.Request, response: httpx2.Response, unsent: RetrySafety
    ) -> McpError | None:
        status, peer = response.status_code, self._peer
        if status in (401, 403):
            message = f"{peer} refused access with HTTP {status}. Check the token or `auth`."
            return AuthenticationError(message, retry=unsent, metadata={"http.status": status})
        if response.next_request is not None and not _moved(response):
            return HttpStatusError(
                f"{peer} answered with a redirect (HTTP {status}) that is not followed. Give the "
                "URL that it leads to, if you trust it.",
                retry=unsent if status in (307, 308) else "unknown",
                metadata={"http.status": status},
            )
        if request.headers.get("mcp-method") == "server/discover" and status not in _UNAVAILABLE:
            return None  # an older server refuses the probe in its own way
        if status == 200 and response.headers.get("content-type", "").startswith("text/html"):
            return McpProtocolError(f"{peer} answered with a web page. Check the path of its URL.")
        if status < 400 or (status == 404 and "mcp-session-id" in request.headers):
            return None
        if status in (400, 404) and _is(response, "application/json") and _is_rpc(response):
            return None
        return HttpStatusError(
            f"{peer} answered with HTTP {status}. Check its URL and its logs.",
            retry=unsent if status < 500 and status != 408 else "unknown",
            metadata={"http.status": status},
        )


def _oauth(error: Exception) -> bool:
    return isinstance(error, OAuthError | OAuthFlowError)


def _moved(response: httpx2.Response) -> bool:
    """Say whether the same request is to go to another path of the same host."""
    there = response.next_request
    same = there is not None and there.url.netloc == response.request.url.netloc
    return same and response.status_code in (307, 308)


def _is(response: httpx2.Response, media_type: str) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith(media_type)


def _is_rpc(response: httpx2.Response) -> bool:
    return response.next_request is None and b'"jsonrpc"' in response.content
