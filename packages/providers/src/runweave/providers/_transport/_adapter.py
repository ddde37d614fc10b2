"""The adapters' base classes: encode a request, post it, and decode the reply as it arrives."""

import re
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar, Self, TypedDict, Unpack

import httpx

from runweave.core import DeadlineExceeded, JsonObject, RunweaveError
from runweave.core.extend import copy_json, dump_json
from runweave.model import (
    Batches,
    CallContext,
    Features,
    InvalidRequest,
    ModelError,
    ModelEvent,
    ModelInfo,
    Price,
    ProtocolError,
    Request,
    TransportError,
    with_prices,
)

from ._decoder import Decoder
from ._encoder import Encoder
from ._failures import request_id, vendor_error
from ._framing import parse, too_large
from ._http import Download, Http

_MOST_ERROR_BYTES = 2**16
_SHORTEST_SECRET = 6  # so that a placeholder such as "x" does not garble messages
_LONGEST_TEXT = 2000
_SECRET_HEADER = "auth|key|token|secret|cookie"


class EndpointSettings(TypedDict, total=False):
    """What every adapter takes.

    `client` is used for all requests and never closed. `options` are body fields sent with each
    request. A call fails after `idle_timeout` seconds of silence (600; None for never), or on an
    event, line or unstreamed reply of more than `max_event_bytes` (64 MiB).
    """

    provider: str
    base_url: str | None
    api_key: str | None
    client: httpx.AsyncClient | None
    headers: Mapping[str, str]
    options: Mapping[str, Any]
    idle_timeout: float | None
    max_event_bytes: int


class ModelSettings(EndpointSettings, total=False):
    """What every model takes besides: `prices` as for `with_prices`, and changes to `Features`.

    A stream fails once it has more than `max_reply_bytes` in all (256 MiB).
    """

    prices: Price | Mapping[str, Price] | Callable[[str, str], Price | None] | None
    features: Mapping[str, Any]
    streaming: bool
    max_reply_bytes: int


def _positive(value: object, name: str) -> int:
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
        if not key and url is None and self._needs_key and not settings.get("headers"):
            raise InvalidRequest(f"{self} needs a key. Pass api_key=, or use from_env.")
        url = self._default_url if url is None else url
        self._http = Http(url, settings.get("client"), settings.get("idle_timeout", 600))
        self._limit = _positive(settings.get("max_event_bytes", 64 * 2**20), "max_event_bytes")
        if not isinstance(options := settings.get("options", {}), Mapping):
            raise InvalidRequest("options must be an object of further body fields.")
        self._options: JsonObject = copy_json(dict(options), "An option")
        if not isinstance(given := settings.get("headers", {}), Mapping):
            raise InvalidRequest("headers must map names to values.")
        self._headers = {"content-type": "application/json"}
        self._add_headers({**(self._credentials(key) if key else {}), **given})
        hidden = [key]
        if login := self._http.login:
            self._headers["authorization"] = f"Basic {b64encode(':'.join(login).encode()).decode()}"
            hidden.append(login[1] or login[0])
        hidden += [
            v.split(" ")[-1] for k, v in self._headers.items() if re.search(_SECRET_HEADER, k)
        ]
        # A key that is part of the model's name, such as "ollama", is a placeholder.
        self._secrets = {s for s in hidden if len(s) >= _SHORTEST_SECRET and s not in str(self)}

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
            if not (isinstance(value, str) and value.isascii() and value.isprintable()):
                raise InvalidRequest(
                    f"The {name} header of {self} is not one line of ASCII. Check how the key or "
                    "value was copied."
                )
            self._headers[name.lower()] = value.strip()

    @asynccontextmanager
    async def _post(
        self, path: str, body: JsonObject, headers: Mapping[str, str]
    ) -> AsyncIterator[Download]:
        try:
            content = dump_json(body).encode()
        except (TypeError, ValueError):
            raise InvalidRequest("The request holds a value that is not JSON.") from None
        async with self._http.post(path, content, {**self._headers, **headers}) as reply:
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
            for secret in self._secrets:
                value = value.replace(secret, "[redacted]")
        elif self._secrets and isinstance(value, dict):
            return {self._scrub(name): self._scrub(item) for name, item in value.items()}
        elif self._secrets and isinstance(value, list):
            return list(map(self._scrub, value))
        return value


def _shortened(text: str) -> str:
    """Cut out the middle of a long message. Scrub it first: half a key is not recognised."""
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 200]}…{text[-199:]}"


class Adapter(Endpoint):
    """A `Model` behind a wire protocol. A subclass supplies the encoding and the decoder."""

    _features: ClassVar[Features]
    _decoder: ClassVar[type[Decoder]]
    _option_names: ClassVar[tuple[str, ...]] = ()
    _settings = ModelSettings

    def __init__(self, name: str, **settings: Unpack[ModelSettings]) -> None:
        super().__init__(name, settings)
        self._streaming = settings.get("streaming", True)
        self._most = _positive(settings.get("max_reply_bytes", 256 * 2**20), "max_reply_bytes")
        self._issuer = self.provider
        declared = {} if self._streaming else {"streaming": "emulated"}
        try:
            changes: JsonObject = {**declared, **settings.get("features", {})}
            self.info = ModelInfo(self.provider, name, replace(self._features, **changes))
        except TypeError:
            raise InvalidRequest("features may name only the fields of Features.") from None
        if (prices := settings.get("prices")) is not None:
            self.info = with_prices(self, prices).info

    def _encode(self, request: Request) -> tuple[str, JsonObject, Encoder]:
        """Return the path, the body with its options, and the encoder that made it."""
        raise NotImplementedError

    def _layers(self, request: Request) -> list[Mapping[str, Any]]:
        given = request.options or {}
        names = [name for name in (*self._option_names, self.provider) if name in given]
        return [self._options, *[copy_json(dict(given[name]), "An option") for name in names]]

    def _call_headers(self, context: CallContext) -> dict[str, str]:
        return {}

    def _begin(self, request: Request, context: CallContext) -> Decoder:
        return self._decoder(
            self.info, self._issuer, context.invocation_id, self._limit, self._scrub
        )

    async def generate(self, request: Request, context: CallContext) -> Batches:
        """Send the request, without retries, and yield the events of each network read."""
        with self._labelling():
            context.cancellation.check()
            path, body, encoder = self._encode(request)
            decoder = self._begin(request, context)
            decoder.events += encoder.warnings
            async with self._post(path, body, self._call_headers(context)) as reply:
                if found := request_id(reply.headers):
                    decoder.metadata["provider.request_id"] = self._scrub(found)
                    decoder.note("request_id", found)
                try:
                    while not decoder.completed:
                        events = await _advance(decoder, reply, self._most)
                        reply.finished = decoder.completed
                        if events:
                            yield events
                except RunweaveError as error:
                    if decoder.usage is not None:
                        error.metadata["model.usage"] = decoder.usage.to_json()
                    if decoder.started and error.retry == "safe":
                        error.retry = "unsafe_after_visible_output"
                    if events := decoder.take():
                        yield events
                    raise


async def _advance(decoder: Decoder, reply: Download, most: int) -> list[ModelEvent]:
    try:
        data = await reply.read()
    except (TransportError, DeadlineExceeded) as broken:
        return decoder.close(broken)
    if reply.size > most:
        raise too_large(most, "reply")
    return decoder.feed(data) if data else decoder.close()


class EmbeddingAdapter(Endpoint):
    """An `Embedder` behind a wire protocol. It sends `batch_size` texts in each request."""

    _path: ClassVar[str]

    def __init__(
        self, name: str, *, batch_size: int = 64, **settings: Unpack[EndpointSettings]
    ) -> None:
        super().__init__(name, settings)
        if self._options.keys() & {"model", "input"}:
            raise InvalidRequest(f"The options 'model' and 'input' are set by {self} itself.")
        self._batch_size = _positive(batch_size, "batch_size")

    def _vectors(self, reply: JsonObject) -> list[Any]:
        """Return the vectors of one reply, in the order of their texts."""
        raise NotImplementedError

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Return one vector per text, in order and all of one length, or raise `ModelError`."""
        given = [] if isinstance(texts, str) else list(texts)
        if isinstance(texts, str) or not all(isinstance(text, str) for text in given):
            raise InvalidRequest("embed takes a list of strings. Put a lone text in a list.")
        vectors: list[list[float]] = []
        with self._labelling():
            for start in range(0, len(given), self._batch_size):
                batch = given[start : start + self._batch_size]
                body = {"model": self.name, "input": batch, **self._options}
                async with self._post(self._path, body, {}) as reply:
                    if (content := await reply.read_all(self._limit)) is None:
                        raise too_large(self._limit)
                    vectors += self._checked(parse(content), len(batch), vectors[:1])
        return vectors

    def _checked(self, reply: Any, wanted: int, earlier: list[list[float]]) -> list[list[float]]:
        if isinstance(reply, dict) and reply.get("error"):
            raise vendor_error(reply)
        with suppress(LookupError, TypeError, AttributeError, OverflowError):
            vectors = [[number + 0.0 for number in vector] for vector in self._vectors(reply)]
            sizes = {len(vector) for vector in earlier + vectors}
            if len(vectors) == wanted and len(sizes) == 1 and 0 not in sizes:
                return vectors
        raise ProtocolError(
            f"The reply does not hold {wanted} vectors of one length. Check that this is an "
            "embedding model."
        )
