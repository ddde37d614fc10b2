"""What OpenAI's two protocols have in common."""

import re
from typing import Unpack

from runweave.core import JsonObject
from runweave.model import CallContext, OutputSchema, TokenUsage, ToolSpec

from ._adapter import Adapter, ModelSettings
from ._decoder import count, dollars
from ._encoder import Encoder
from ._schema import Dialect, strict_schema

_DIALECT = Dialect(
    value_rules={"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"format", "pattern", "minLength", "maxLength", "minItems", "maxItems"},
    all_required=True,
    recursive=True,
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
        self._official = self._http.url.host.endswith((".openai.com", ".azure.com"))
        self._strict_tools = settings.get("strict_tools", self._official)
        # Many vendors go by one provider's name here, and none accepts another's reasoning.
        if (host := self._http.url.host) != "api.openai.com":
            self._issuer = f"{self.provider}@{host}"

    def _call_headers(self, context: CallContext) -> dict[str, str]:
        return {"x-client-request-id": re.sub(r"[^!-~]", "_", context.invocation_id)[:512]}


class OpenAIEncoder(Encoder):
    strict_tools = False

    def function(self, tool: ToolSpec) -> JsonObject:
        """Describe a tool, in strict mode unless that changes which arguments it accepts."""
        function = {"name": tool.name, "description": tool.description}
        if self.strict_tools:
            strict = strict_schema(tool.parameters, _DIALECT)
            if not (strict.obstacle or strict.described or strict.forced):
                return function | {"parameters": strict.schema, "strict": True}
        return function | {"parameters": tool.parameters}

    def output_schema(self, output: OutputSchema) -> JsonObject:
        strict = self.strict_output(output, _DIALECT)
        schema = output.schema if strict is None else strict
        return {"name": output.name, "schema": schema, "strict": strict is not None}


def openai_usage(usage: JsonObject, asked: str, answered: str) -> TokenUsage:
    """Read usage whose fields begin with these two words, such as `prompt` and `completion`."""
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
    )
