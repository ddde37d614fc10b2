"""From a name such as `anthropic:claude-sonnet-4-6` to an adapter, imported when first named."""

import os
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, Protocol, Self

from runweave.model import Embedder, InvalidRequest, Model, published_price


class _Closable(Protocol):
    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exc_info: object) -> None: ...

    async def aclose(self) -> None:
        """Close the connections that were kept for reuse. A later call opens new ones."""


class ConnectedModel(Model, _Closable, Protocol):
    """A model that keeps connections until its `async with`, or else its event loop, ends."""


class ConnectedEmbedder(Embedder, _Closable, Protocol):
    """An embedder that keeps connections until its `async with`, or else its event loop, ends."""


@dataclass(frozen=True, slots=True)
class _Provider:
    adapter: str
    keys: tuple[str, ...]
    """The variables that may hold the key, in order."""
    address: str
    """The variable that may hold the base URL."""
    embedder: str | None = None
    needs_url: bool = False


_CHAT = "openai_chat.OpenAIChatModel"
_RESPONSES = "openai_responses.OpenAIResponsesModel"
_EMBEDDINGS = "openai_chat.OpenAIEmbedder"
_OPENAI = ("OPENAI_API_KEY",), "OPENAI_BASE_URL", _EMBEDDINGS
_PROVIDERS = {
    "openai": _Provider(_RESPONSES, *_OPENAI),
    "openai-chat": _Provider(_CHAT, *_OPENAI),
    "custom": _Provider(_CHAT, *_OPENAI, needs_url=True),
    "ark": _Provider(_RESPONSES, ("ARK_API_KEY",), "ARK_BASE_URL", _EMBEDDINGS),
    "qwen": _Provider(_CHAT, ("DASHSCOPE_API_KEY",), "DASHSCOPE_BASE_URL", _EMBEDDINGS, True),
    "anthropic": _Provider(
        "anthropic.AnthropicModel", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"
    ),
    "gemini": _Provider(
        "gemini.GeminiModel", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "GOOGLE_GEMINI_BASE_URL"
    ),
    "ollama": _Provider(
        "ollama.OllamaModel", ("OLLAMA_API_KEY",), "OLLAMA_HOST", "ollama.OllamaEmbedder"
    ),
}
_ARK_URL = "https://ark.cn-beijing.volces.com/api/v3/"
_UNTRIED = ("parallel_tools", "structured_output", "reasoning")
_UNTRIED_MEDIA = ("image_input", "audio_input", "document_input")


def connect(
    name: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    protocol: Literal["responses", "chat"] | None = None,
    **settings: Any,
) -> ConnectedModel:
    """Return the model named `PROVIDER:MODEL`. Nothing is sent, and no key is looked for.

    The providers are `openai` (Responses), `openai-chat`, `ark`, `qwen`, `custom`, `anthropic`,
    `gemini` and `ollama`; `protocol` changes that of the first five. Every adapter takes:

    - `prices`: as for `with_prices`. By default genai-prices is asked, if it is installed.
    - `features`: changes to the declared `Features`, such as `{"image_input": "unsupported"}`.
    - `options`, `headers`: further body fields and headers for every request.
    - `streaming`: False asks for whole replies, which give the same events.
    - `client`: an `httpx.AsyncClient` to use, and leave open.
    - `idle_timeout` (600 s), `max_event_bytes` (64 MiB) and `max_reply_bytes` (256 MiB): limits on
      silence, on one event and on a whole stream.

    Each adapter's class names its further settings. A wrong one raises `InvalidRequest`.
    """
    label, model, provider = _parse(name)
    adapter = provider.adapter
    if protocol is not None:
        if adapter not in (_CHAT, _RESPONSES) or protocol not in ("responses", "chat"):
            raise InvalidRequest(
                "protocol is 'responses' or 'chat', for OpenAI-compatible servers."
            )
        adapter = _CHAT if protocol == "chat" else _RESPONSES
    if label == "custom":
        doubtful = dict.fromkeys(_UNTRIED + _UNTRIED_MEDIA, "unknown")
        if adapter == _RESPONSES:
            del doubtful["audio_input"]
        settings["features"] = doubtful | dict(settings.get("features", {}))
    if "prices" not in settings and label not in ("custom", "ollama") and find_spec("genai_prices"):
        settings["prices"] = published_price
    connected: ConnectedModel = _build(adapter, label, model, base_url, api_key, settings)
    return connected


def connect_embedder(
    name: str, *, base_url: str | None = None, api_key: str | None = None, **settings: Any
) -> ConnectedEmbedder:
    """Return the embedding model named `PROVIDER:MODEL`, on Ollama or an OpenAI-compatible server.

    It takes `batch_size` (64 texts a request), and `connect`'s `options`, `headers`, `client`,
    `idle_timeout` and `max_event_bytes`.
    """
    label, model, provider = _parse(name)
    if provider.embedder is None:
        raise InvalidRequest(f"There is no embedder for {label}. Use openai, custom or ollama.")
    found: ConnectedEmbedder = _build(provider.embedder, label, model, base_url, api_key, settings)
    return found


def from_env(name: str, **settings: Any) -> ConnectedModel:
    """Like `connect`, with the key and address from the vendor's usual variables unless given."""
    found = _environment(name, settings)
    if name.partition(":")[0] in ("openai", "openai-chat"):
        found.setdefault("organization", os.environ.get("OPENAI_ORG_ID") or None)
        found.setdefault("project", os.environ.get("OPENAI_PROJECT_ID") or None)
    return connect(name, **found)


def embedder_from_env(name: str, **settings: Any) -> ConnectedEmbedder:
    """Like `connect_embedder`, reading the variables that `from_env` reads."""
    return connect_embedder(name, **_environment(name, settings))


def _parse(name: str) -> tuple[str, str, _Provider]:
    label, colon, model = str(name).partition(":")
    if not colon or label not in _PROVIDERS:
        raise InvalidRequest(
            f"{name!r} does not begin with a provider. Write PROVIDER:MODEL, where PROVIDER is one "
            f"of {', '.join(_PROVIDERS)}."
        )
    return label, model, _PROVIDERS[label]


def _build(
    adapter: str, label: str, model: str, url: str | None, key: str | None, settings: dict[str, Any]
) -> Any:
    if url is None and _PROVIDERS[label].needs_url:
        raise InvalidRequest(f"{label}:{model} has no default address. Pass base_url=.")
    if url is None and label == "ark":
        if not key:
            raise InvalidRequest(f"{label}:{model} needs a key. Pass api_key=, or use from_env.")
        url = _ARK_URL
    folder, _, kind = adapter.partition(".")
    build = getattr(import_module(f".{folder}", __package__), kind)
    return build(model, **{"provider": label, "base_url": url, "api_key": key} | settings)


def _environment(name: str, given: dict[str, Any]) -> dict[str, Any]:
    label, _, provider = _parse(name)
    url = given.get("base_url")
    if url is None and (address := os.environ.get(provider.address, "").strip()):
        url = _base_url(label, address)
    key = given.get("api_key") or next(filter(None, map(os.environ.get, provider.keys)), None)
    if url is None and provider.needs_url:
        raise InvalidRequest(f"{name} has no default address. Set {provider.address}.")
    if url is None and not key and label != "ollama":
        raise InvalidRequest(f"{name} needs a key. Set {' or '.join(provider.keys)}.")
    return given | {"base_url": url, "api_key": key}


def _base_url(label: str, address: str) -> str:
    """Read an address as the vendor's own tools do."""
    if version := {"anthropic": "/v1", "gemini": "/v1beta"}.get(label):
        return address.rstrip("/").removesuffix(version) + version
    if label == "ollama":
        scheme, _, rest = address.rpartition("://")
        host, slash, path = rest.partition("/")
        if not scheme and not host.rpartition(":")[2].isdigit():
            host += ":11434"
        if host.partition(":")[0] in ("", "0.0.0.0"):  # where the daemon listens, not an address
            host = "127.0.0.1" + host.removeprefix("0.0.0.0")
        return f"{scheme or 'http'}://{host}{slash}{path}"
    return address
