"""What OpenAI's two protocols have in common."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Unpack

from runweave.core import JsonObject
from runweave.model import (
    CallContext,
    Media,
    OutputSchema,
    ProviderError,
    TokenUsage,
    ToolSpec,
    VendorUsage,
)

from ._adapter import Adapter, ModelSettings
from ._decoder import count, dollars
from ._encoder import COMMON_IMAGES, Encoder, media_type
from ._quirks import Quirks, quirks_of
from ._schema import Dialect, strict_schema

_DIALECT = Dialect(
    value_rules={"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"format", "pattern", "minLength", "maxLength", "minItems", "maxItems"},
    all_required=True,
    recursive=True,
)
_STALE_THINKING = re.compile(
    r"Invalid `?signature`? in `?thinking|bound to a different conversation"
)


class OpenAISettings(ModelSettings, total=False):
    """What both OpenAI protocols take besides.

    `strict_tools` sends tools in strict mode where their schemas allow. It is on only for OpenAI
    and Azure: other servers reject it, or paste the changed schema into the prompt.
    """

    organization: str | None
    project: str | None
    strict_tools: bool


class OpenAIAdapter(Adapter):
    _vendor = "openai"
    _default_url = "https://api.openai.com/v1/"
    _option_names = ("openai-compatible",)
    _settings = OpenAISettings

    def __init__(self, name: str, **settings: Unpack[OpenAISettings]) -> None:
        super().__init__(name, **settings)  # type: ignore[misc]  # `_settings` admits the rest
        self._add_headers(
            {
                "openai-organization": settings.get("organization"),
                "openai-project": settings.get("project"),
            }
        )
        self._strict_tools = settings.get("strict_tools", self._official)
        # Many vendors go by one provider's name here, and none accepts another's reasoning.
        if (host := self._http.url.host) != "api.openai.com":
            self._issuer = f"{self.provider}@{host}"

    @property
    def _official(self) -> bool:
        host = self._http.url.host
        return self.provider == "azure" or host.endswith((".openai.com", ".azure.com"))

    def _credentials(self, key: str) -> dict[str, str]:
        return openai_credentials(self.provider, key)

    @contextmanager
    def _labelling(self) -> Iterator[None]:
        """Also mark Claude's refusal of stale thinking, which these protocols cannot prevent."""
        try:
            with super()._labelling():
                yield
        except ProviderError as error:
            if error.status == 400 and _STALE_THINKING.search(error.message):
                error.metadata["model.reasoning_refused"] = True
            raise

    def _known_quirks(self) -> Quirks:
        return quirks_of(self._base_model, own_server=self._official)

    def _call_headers(self, encoder: Encoder, context: CallContext) -> dict[str, str]:
        return {"x-client-request-id": re.sub(r"[^!-~]", "_", context.invocation_id)[:512]}


def openai_credentials(provider: str, key: str) -> dict[str, str]:
    """Return the header that carries a key."""
    return {"api-key": key} if provider == "azure" else {"authorization": f"Bearer {key}"}


class OpenAIEncoder(Encoder):
    strict_tools = False
    official = False
    """Whether the server is OpenAI's or Azure's, which take messages in any order."""

    def takes_image(self, image: Media) -> bool:
        kind = media_type(image)
        return kind in ("", *COMMON_IMAGES) if self.official else kind != "image/svg+xml"

    def function(self, tool: ToolSpec) -> JsonObject:
        """Describe a tool, in strict mode unless that changes which arguments it accepts."""
        function = {"name": tool.name, "description": tool.description}
        if self.strict_tools:
            strict = strict_schema(tool.parameters, _DIALECT)
            if not (strict.obstacle or strict.described or strict.forced):
                return function | {"parameters": strict.schema, "strict": True}
        return function | {"parameters": self.parameters(tool)}

    def output_schema(self, output: OutputSchema) -> JsonObject:
        strict = self.strict_output(output, _DIALECT)
        schema = output.schema if strict is None else strict
        return {"name": output.name, "schema": schema, "strict": strict is not None}


def openai_usage(
    usage: JsonObject, protocol: Literal["chat", "responses"], tier: object
) -> TokenUsage:
    """Read the usage of either protocol. `tier` is the reply's `service_tier`."""
    asked, answered = ("prompt", "completion") if protocol == "chat" else ("input", "output")
    given, made = count(usage, f"{asked}_tokens"), count(usage, f"{answered}_tokens")
    cache = usage.get(f"{asked}_tokens_details")
    cached = count(cache, "cached_tokens")
    if cached is None:
        cached = count(usage, "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
    reasoning = count(usage.get(f"{answered}_tokens_details"), "reasoning_tokens")
    if (
        given
        and made is not None
        and reasoning
        and given + made + reasoning == usage.get("total_tokens")
    ):
        made += reasoning  # xAI counts it apart
    cost = dollars(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):  # then OpenRouter's own charge is only a fee
        cost += dollars((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
    return TokenUsage(
        given,
        made,
        cached_tokens=cached,
        cache_write_tokens=count(cache, "cache_write_tokens"),
        reasoning_tokens=reasoning,
        cost=cost,
        raw=(VendorUsage(protocol, usage, service_tier=tier if type(tier) is str else None),),
    )
