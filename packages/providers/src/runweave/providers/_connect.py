"""From a name such as `anthropic:claude-sonnet-4-6` to an adapter, imported when first named."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, Protocol, Self
from urllib.parse import urlsplit

from runweave.model import Embedder, InvalidRequest, Model, Retry, published_price, published_window

from ._presets import CHAT, PRESETS, RESPONSES, WINDOWS, Preset
from ._retrying import Retrying, as_retry


class _Closable(Protocol):
    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exc_info: object) -> None: ...

    async def aclose(self) -> None:
        """Close the connections that were kept for reuse. A later call opens new ones."""


class ConnectedModel(Model, _Closable, Protocol):
    """A model that keeps connections until its `async with`, or else its event loop, ends."""


class ConnectedEmbedder(Embedder, _Closable, Protocol):
    """An embedder that keeps connections until its `async with`, or else its event loop, ends."""


_UNTRIED = ("parallel_tools", "structured_output", "reasoning")
_UNTRIED_MEDIA = ("image_input", "audio_input", "document_input")


def connect(
    name: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    protocol: Literal["responses", "chat"] | None = None,
    retries: int | Retry = 0,
    **settings: Any,
) -> ConnectedModel:
    """Return the model named `PROVIDER:MODEL`. Nothing is sent, and no key is looked for.

    The providers are `openai` (Responses), `openai-chat`, `custom`, `anthropic`, `gemini`,
    `ollama`, `bedrock`, `azure`, `vertex`, `ark`, `qwen`, `openrouter`, `groq`, `deepseek`,
    `mistral`, `xai`, `together`, `vllm` and `llama-cpp`. Given no key, `bedrock` and `vertex` use
    their cloud's usual credentials. `protocol` chooses between OpenAI's two. `retries` is how often
    to try again after an overload, a rate limit, a server error or a broken connection, or a
    `Retry`. Every adapter takes:

    - `prices`: as for `with_prices`. By default genai-prices is asked, if it is installed.
    - `reasoning`, `output_mode`: as in `Request`, for requests that have none.
    - `base_model`: the model behind a deployment or alias, whose price, window and quirks apply.
    - `token_provider`: a function, plain or async, that gives a bearer token for each request.
    - `features`: changes to the declared `Features`, such as `{"image_input": "unsupported"}`.
    - `options`, `headers`: further body fields and headers for every request.
    - `streaming`: False asks for whole replies, which give the same events.
    - `client`: an `httpx.AsyncClient` to use, and leave open.
    - `idle_timeout` (600 s), `max_event_bytes` (64 MiB) and `max_reply_bytes` (256 MiB): limits on
      silence, on one event and on a whole stream.

    Each adapter's class names its further settings. A wrong one raises `InvalidRequest`.
    """
    label, model, preset = _parse(name)
    retry = as_retry(retries)
    base_model = str(settings.get("base_model") or model)
    adapter = preset.claude if preset.claude and "claude" in base_model else preset.adapter
    if protocol is not None:
        if adapter not in (CHAT, RESPONSES) or protocol not in ("responses", "chat"):
            raise InvalidRequest(
                "protocol is 'responses' or 'chat', for OpenAI-compatible servers."
            )
        adapter = CHAT if protocol == "chat" else RESPONSES
    if label == "openai-chat":
        preset = _hosted_at(base_url) or preset
    features: dict[str, Any] = dict(preset.features)
    if label == "custom":
        features = dict.fromkeys(_UNTRIED + _UNTRIED_MEDIA, "unknown")
        if adapter == RESPONSES:
            del features["audio_input"]
        if settings.get("output_mode"):
            del features["structured_output"]
    window = next((n for names, n in WINDOWS.items() if re.search(names, base_model)), None)
    if preset.prices and find_spec("genai_prices"):
        window = published_window(preset.prices, base_model) or window
        if "prices" not in settings:
            dearer = {name: settings.get(name) for name in ("cache", "options")}
            settings["prices"] = published_price(preset.prices, base_model, **dearer)
    features["context_tokens"] = window
    for setting, defaults in ("features", features), ("quirks", preset.quirks_for(base_model)):
        if isinstance(given := settings.get(setting, {}), Mapping):
            settings[setting] = {**defaults, **given}
    connected: ConnectedModel = _build(adapter, label, model, base_url, api_key, settings)
    return connected if retry.attempts == 1 else Retrying(connected, retry)


def connect_embedder(
    name: str, *, base_url: str | None = None, api_key: str | None = None, **settings: Any
) -> ConnectedEmbedder:
    """Return the embedding model named `PROVIDER:MODEL`.

    It takes `batch_size` (64 texts a request), and `connect`'s `options`, `headers`, `client`,
    `token_provider`, `idle_timeout` and `max_event_bytes`.
    """
    label, model, preset = _parse(name)
    if preset.embedder is None:
        others = ", ".join(other for other in PRESETS if PRESETS[other].embedder)
        raise InvalidRequest(f"There is no embedder for {label}. Use one of {others}.")
    found: ConnectedEmbedder = _build(preset.embedder, label, model, base_url, api_key, settings)
    return found


def from_env(name: str, **settings: Any) -> ConnectedModel:
    """Like `connect`, with the key and address from the vendor's usual variables unless given."""
    found = _environment(name, settings)
    for setting, variables in _parse(name)[2].variables.items():
        found.setdefault(setting, _first_set(variables))
    return connect(name, **found)


def embedder_from_env(name: str, **settings: Any) -> ConnectedEmbedder:
    """Like `connect_embedder`, reading the variables that `from_env` reads."""
    return connect_embedder(name, **_environment(name, settings))


def _parse(name: str) -> tuple[str, str, Preset]:
    label, colon, model = str(name).partition(":")
    if not colon or label not in PRESETS:
        raise InvalidRequest(
            f"{name!r} does not begin with a provider. Write PROVIDER:MODEL, where PROVIDER is one "
            f"of {', '.join(PRESETS)}."
        )
    return label, model, PRESETS[label]


def _hosted_at(url: str | None) -> Preset | None:
    """Return the vendor of Chat Completions whose own host this is."""
    with suppress(ValueError):
        for preset in PRESETS.values():
            if preset.prices and preset.url and urlsplit(preset.url)[1] == urlsplit(str(url))[1]:
                return preset
    return None


def _build(
    adapter: str, label: str, model: str, url: str | None, key: str | None, settings: dict[str, Any]
) -> Any:
    preset = PRESETS[label]
    if url is None and preset.needs_url:
        raise InvalidRequest(f"{label}:{model} has no default address. Pass base_url=.")
    if url is None and (url := preset.url):
        if preset.needs_key and not (key or settings.get("token_provider")):
            raise InvalidRequest(f"{label}:{model} needs a key. Pass api_key=, or use from_env.")
    elif label == "azure" and isinstance(url, str):
        url = _base_url(label, url.strip())
    folder, _, kind = adapter.partition(".")
    build = getattr(import_module(f".{folder}", __package__), kind)
    return build(model, **{"provider": label, "base_url": url, "api_key": key} | settings)


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _environment(name: str, given: dict[str, Any]) -> dict[str, Any]:
    label, _, preset = _parse(name)
    url = given.get("base_url")
    if url is None and (address := os.environ.get(preset.address, "").strip()):
        url = _base_url(label, address)
    signed_in = given.get("token_provider") or given.get("profile")
    key = given.get("api_key") or (None if signed_in else _first_set(preset.keys))
    if url is None and preset.needs_url:
        raise _unset(f"{name} has no default address.", preset.address)
    if url is None and not (key or signed_in) and preset.needs_key:
        raise _unset(f"{name} needs a key.", *preset.keys)
    return given | {"base_url": url, "api_key": key}


def _unset(fact: str, *variables: str) -> InvalidRequest:
    names = " or ".join(variables)
    return InvalidRequest(f"{fact} Set {names}.", metadata={"model.unset": names})


def _base_url(label: str, address: str) -> str:
    """Read an address as the vendor's own tools do."""
    if version := {"anthropic": "/v1", "gemini": "/v1beta", "vertex": "/v1"}.get(label):
        return address.rstrip("/").removesuffix(version) + version
    if label == "azure" and re.fullmatch(r"\w+://[^/?]+(/openai)?/?", address):  # as in the portal
        return address.rstrip("/").removesuffix("/openai") + "/openai/v1"
    if label == "ollama":
        scheme, _, rest = address.rpartition("://")
        host, slash, path = rest.partition("/")
        if not scheme and not host.rpartition(":")[2].isdigit():
            host += ":11434"
        if host.partition(":")[0] in ("", "0.0.0.0"):  # where the daemon listens, not an address
            host = "127.0.0.1" + host.removeprefix("0.0.0.0")
        return f"{scheme or 'http'}://{host}{slash}{path}"
    return address
