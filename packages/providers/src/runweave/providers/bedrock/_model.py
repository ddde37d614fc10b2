"""The adapters."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack

import anyio.to_thread

from runweave.core import JsonObject
from runweave.model import Features, InvalidRequest, OutputLimits, Request

from .._transport import (
    Adapter,
    EmbeddingAdapter,
    Encoder,
    Endpoint,
    EndpointSettings,
    LimitRule,
    ModelSettings,
    Quirks,
    Target,
    claude_version,
    overlay,
    quirks_of,
)
from ._aws import Signer, find_region
from ._decode import ConverseDecoder
from ._encode import ConverseEncoder, claude_of, model_path

_HAS_SCHEMA_OUTPUT = r"gemma-3|gpt-oss|qwen3|mistral-large-3|ministral|magistral|kimi|minimax"
_MAKER = r"(?:^|/)(?:(?:[a-z]{2}|us-gov|apac|global)\.)?([a-z]+)\."


class _Bedrock(Endpoint):
    """Finds the address from the region, and signs requests unless there is a key."""

    _vendor = "bedrock"
    _signer: Signer | None = None

    def _locate(
        self, name: str, region: str | None, profile: str | None, settings: EndpointSettings
    ) -> None:
        url, headers = settings.get("base_url"), map(str.lower, settings.get("headers") or ())
        keyed = (
            settings.get("api_key") or settings.get("token_provider") or "authorization" in headers
        )
        if keyed and url is not None:
            return
        if (region := find_region(region, name, url, profile)) is None:
            raise InvalidRequest(f"bedrock:{name} needs a region. Pass region=, or set AWS_REGION.")
        if url is None:
            settings["base_url"] = f"https://bedrock-runtime.{region}.amazonaws.com/"
        self._signer = None if keyed else Signer(region, profile)

    async def _authorise(self, path: str, body: bytes) -> tuple[str, dict[str, str]]:
        if self._signer is None:
            return await super()._authorise(path, body)
        sign, url = self._signer.sign, str(self._http.address(path))
        return path, await anyio.to_thread.run_sync(sign, url, body, abandon_on_cancel=True)


class BedrockModel(_Bedrock, Adapter):
    """A model behind Converse. Besides the settings of `connect`, it takes these.

    `region` and `profile` are by default AWS's usual ones. `cache` marks the end of the tools, of
    the instructions and of the conversation for the prompt cache, to be kept for that long.
    """

    _features = Features.native()
    _decoder = ConverseDecoder
    _limit_paths = (("inferenceConfig", "maxTokens"),)

    def __init__(
        self,
        name: str,
        *,
        region: str | None = None,
        profile: str | None = None,
        cache: Literal["5m", "1h"] | None = None,
        **settings: Unpack[ModelSettings],
    ) -> None:
        self._locate(name, region, profile, settings)
        super().__init__(name, **settings)
        if cache not in (None, "5m", "1h"):
            raise InvalidRequest("cache is how long a prompt is kept: '5m' or '1h'.")
        self._cache = cache
        # No maker's model accepts another's reasoning.
        maker = re.search(_MAKER, self._base_model)
        maker_name = "anthropic" if "claude" in self._base_model else maker and maker[1]
        self._issuer = f"{self.provider}@{maker_name or name}"

    def _known_quirks(self) -> Quirks:
        name = self._base_model.lower()
        known = quirks_of(name, own_server=False)
        if "claude" in name:  # of the later ones, some have no schema mode over Converse
            has_schemas = claude_version(name) in ((4, 5), (4, 6))
            return replace(known, schema_output="always" if has_schemas else "never")
        if "nova" in name:
            efforts: Any = ("none", "low", "medium", "high") if "nova-2" in name else ()
            return replace(known, efforts=efforts, schema_output="never", force_answer=True)
        efforts = ("none", "high") if "qwen3" in name else known.efforts if "gpt" in name else ()
        return replace(
            known,
            efforts=efforts,
            refused={*known.refused, "tool_choice"},
            schema_output="without_tools" if re.search(_HAS_SCHEMA_OUTPUT, name) else "never",
            reply_after_results=True,
        )

    def _limit_rule(self, window: int | None) -> LimitRule:
        return partial(_limits, self._base_model, self._quirks, super()._limit_rule(window))

    def _encoder(self, request: Request, target: Target, options: JsonObject) -> Encoder:
        encoder = ConverseEncoder(request, target, options)
        encoder.cache = self._cache
        return encoder


def _limits(
    name: str, quirks: Quirks, usual: LimitRule, request: Request, options: JsonObject
) -> OutputLimits:
    claude = claude_of(name, request, quirks, options)
    return claude.limits() if claude else usual(request, options)


class BedrockEmbedder(_Bedrock, EmbeddingAdapter):
    """A Titan, Cohere or Nova embedding model. It also takes `region` and `profile`.

    Titan and Nova take one text in each request. Texts are embedded as documents unless options
    say otherwise, as Cohere's `input_type` does.
    """

    def __init__(
        self,
        name: str,
        *,
        region: str | None = None,
        profile: str | None = None,
        batch_size: int = 64,
        **settings: Unpack[EndpointSettings],
    ) -> None:
        self._locate(name, region, profile, settings)
        super().__init__(name, batch_size=batch_size, **settings)

    def _most_texts(self) -> int | None:
        return 96 if "cohere" in self.name else 1

    def _encode(self, texts: list[str]) -> tuple[str, JsonObject]:
        path = f"{model_path(self.name)}/invoke"
        if "cohere" in self.name:
            return path, {"input_type": "search_document", **self._options, "texts": texts}
        if "nova" in self.name:
            text = {"truncationMode": "END", "value": texts[0]}
            single = {"embeddingPurpose": "GENERIC_INDEX", "text": text}
            body = {"taskType": "SINGLE_EMBEDDING", "singleEmbeddingParams": single}
            return path, overlay(body, self._options)
        return path, {**self._options, "inputText": texts[0]}

    def _vectors(self, reply: JsonObject) -> list[Any]:
        if "embedding" in reply:
            return [reply["embedding"]]
        found = reply["embeddings"]
        vectors = found["float"] if isinstance(found, dict) else found
        return [item["embedding"] if isinstance(item, dict) else item for item in vectors]
