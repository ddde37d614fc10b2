"""A named model at an address: its credentials, its requests and the secrets kept out of errors."""

import inspect
import re
from base64 import b64encode
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, ClassVar, Self, TypedDict

import anyio.to_thread
import httpx

from runweave.core import DeadlineExceeded, JsonObject, RunweaveError
from runweave.core.extend import copy_json, dump_json
from runweave.model import InvalidRequest, ModelError

from ._failures import request_id, vendor_error
from ._framing import parse
from ._http import Download, Http

_MOST_ERROR_BYTES = 2**16
_SHORTEST_SECRET = 6  # so that a placeholder such as "x" does not garble messages
_LONGEST_TEXT = 2000
_MOST_TOKENS_KEPT = 16
_SECRET_HEADER = "auth|key|token|secret|cookie"


class EndpointSettings(TypedDict, total=False):
    """What every adapter takes.

    `client` is used for all requests and never closed. `options` are body fields sent with each
    request. A call fails after `idle_timeout` seconds of silence (600; None for never), or on an
    event, line or unstreamed reply of more than `max_event_bytes` (64 MiB). `token_provider`, plain
    or async, is asked for a bearer token before each request.
    """

    provider: str
    base_url: str | None
    api_key: str | None
    token_provider: Callable[[], str | Awaitable[str]] | None
    client: httpx.AsyncClient | None
    headers: Mapping[str, str]
    options: Mapping[str, Any]
    idle_timeout: float | None
    max_event_bytes: int


def positive(value: object, name: str) -> int:
    """Return a setting that must be a whole number, 1 or more."""
    if type(value) is not int or value < 1:
        raise InvalidRequest(f"{name} must be a whole number, 1 or more.")
    return value


class Endpoint:
    """A named model at an address. It works with or without `async with`, on any event loop."""

    _vendor: ClassVar[str]
    _default_url: ClassVar[str]
    _needs_key: ClassVar[bool] = True
    _settings: ClassVar[Any] = EndpointSettings

    def __init__(self, name: str, settings: EndpointSettings) -> None:
        self.name = name
        self.provider = settings.get("provider") or self._vendor
        if not isinstance(name, str) or not name.strip():
            raise InvalidRequest(f"Name the model, as in '{self.provider}:MODEL'.")
        for unknown in sorted(settings.keys() - self._settings.__optional_keys__):
            raise InvalidRequest(f"{self} has no setting {unknown!r}. Check its spelling.")
        url, key = settings.get("base_url"), settings.get("api_key") or ""
        if not isinstance(key, str):
            raise InvalidRequest("api_key must be a string.")
        key = key.strip()
        self._token_provider = tokens = settings.get("token_provider")
        if not (tokens is None or callable(tokens)):
            raise InvalidRequest("token_provider must be a function that returns a token.")
        if not (key or tokens or settings.get("headers")) and url is None and self._needs_key:
            raise InvalidRequest(f"{self} needs a key. Pass api_key=, or use from_env.")
        url = self._default_url if url is None else url
        self._http = Http(url, settings.get("client"), settings.get("idle_timeout", 600))
        self._limit = positive(settings.get("max_event_bytes", 64 * 2**20), "max_event_bytes")
        if not isinstance(options := settings.get("options", {}), Mapping):
            raise InvalidRequest("options must be an object of further body fields.")
        self._options: JsonObject = copy_json(dict(options), "An option")
        if not isinstance(given := settings.get("headers", {}), Mapping):
            raise InvalidRequest("headers must map names to values.")
        self._headers = {"content-type": "application/json"}
        self._add_headers({**(self._credentials(key) if key else {}), **given})
        self._has_credentials = bool(key or tokens or "authorization" in self._headers)
        hidden = [key]
        if login := self._http.login:
            self._headers["authorization"] = f"Basic {b64encode(':'.join(login).encode()).decode()}"
            hidden.append(login[1] or login[0])
        hidden += _secrets_in(self._headers)
        # A key that is part of the model's name, such as "ollama", is a placeholder.
        self._secrets = {s for s in hidden if len(s) >= _SHORTEST_SECRET and s not in str(self)}
        self._tokens: deque[str] = deque(maxlen=_MOST_TOKENS_KEPT)
        """The latest secrets that were made for single requests."""

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self} at {self._http.url.netloc.decode()}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections that were kept for reuse. A later call opens new ones."""
        await self._http.aclose()

    def _credentials(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def _add_headers(self, headers: Mapping[str, str | None]) -> None:
        for name, value in headers.items():
            if value is None:
                continue
            if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
                raise InvalidRequest("A header's name is a word such as 'anthropic-beta'.")
            self._headers[name.lower()] = self._header_value(name, value)

    def _header_value(self, name: str, value: object) -> str:
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise InvalidRequest(
                f"The {name} header of {self} is not one line of ASCII. Check how the key or "
                "value was copied."
            )
        return value.strip()

    async def _authorise(self, path: str, body: bytes) -> tuple[str, dict[str, str]]:
        """Return the whole path of one request, and the headers that vouch for it alone."""
        if (provider := self._token_provider) is None:
            return path, {}
        try:  # in a thread, since a plain function may wait for the network
            token = await anyio.to_thread.run_sync(lambda: [provider()], abandon_on_cancel=True)
            given = await token[0] if inspect.isawaitable(token[0]) else token[0]
        except RunweaveError:
            raise
        except Exception as error:
            raise InvalidRequest(
                f"The token_provider of {self} raised {type(error).__name__}. Check its sign-in."
            ) from error
        if not isinstance(given, str) or not given.strip():
            raise InvalidRequest(f"The token_provider of {self} must return a token as a string.")
        bearer = self._header_value("authorization", f"Bearer {given.strip()}")
        return path, {"authorization": bearer}

    @asynccontextmanager
    async def _post(
        self, path: str, body: JsonObject, headers: Mapping[str, str]
    ) -> AsyncIterator[Download]:
        try:
            content = dump_json(body).encode()
        except (TypeError, ValueError):
            raise InvalidRequest("The request holds a value that is not JSON.") from None
        path, proof = await self._authorise(path, content)
        fresh = {secret for secret in _secrets_in(proof) if len(secret) >= _SHORTEST_SECRET}
        self._tokens += fresh.difference(self._tokens)
        async with self._http.post(path, content, {**self._headers, **headers, **proof}) as reply:
            try:
                if not 200 <= reply.status < 300:
                    explanation = None
                    with suppress(ModelError, DeadlineExceeded):  # the status alone will do
                        explanation = parse(await reply.read_all(_MOST_ERROR_BYTES) or b"")
                    raise vendor_error(explanation, reply.status, reply.headers)
                yield reply
            except RunweaveError as error:
                if found := request_id(reply.headers):
                    error.metadata["provider.request_id"] = found
                raise

    @contextmanager
    def _labelling(self) -> Iterator[None]:
        """Name this model on errors, and take out any secret that a server echoed."""
        try:
            yield
        except RunweaveError as error:
            if not isinstance(error, InvalidRequest) and str(self) not in error.message:
                error.message = f"{self}: {error.message}"
            error.message = _shortened(self._scrub(error.message))
            error.args = (error.message,)
            for key, value in error.metadata.items():
                error.metadata[key] = (
                    _shortened(self._scrub(value)) if type(value) is str else value
                )
            error.metadata |= {"model.provider": self.provider, "model.name": self.name}
            raise

    def _scrub(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret in (*self._secrets, *self._tokens):
                value = value.replace(secret, "[redacted]")
        elif isinstance(value, dict):
            return {self._scrub(name): self._scrub(item) for name, item in value.items()}
        elif isinstance(value, list):
            return list(map(self._scrub, value))
        return value


def _secrets_in(headers: Mapping[str, str]) -> list[str]:
    return [v.split(" ")[-1] for k, v in headers.items() if re.search(_SECRET_HEADER, k)]


def _shortened(text: str) -> str:
    """Cut out the middle of a long message. Scrub it first: half a key is not recognised."""
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 200]}…{text[-199:]}"
