"""The table of providers: each one's adapter, address, variables, prices and quirks."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

CHAT = "openai_chat.OpenAIChatModel"
RESPONSES = "openai_responses.OpenAIResponsesModel"
_EMBEDDINGS = "openai_chat.OpenAIEmbedder"


@dataclass(frozen=True, slots=True)
class Preset:
    """One provider. Its adapters are named as `folder.Class`, and imported when first used."""

    adapter: str
    keys: tuple[str, ...]
    """The variables that may hold the key, in order."""
    address: str
    """The variable that may hold the base URL."""
    _: KW_ONLY
    url: str | None = None
    """The default base URL, if it is not the adapter's own."""
    needs_url: bool = False
    needs_key: bool = True
    embedder: str | None = None
    claude: str | None = None
    """The adapter for Claude, if that is another."""
    prices: str | None = None
    """The provider's id in genai-prices."""
    variables: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Further settings, and the variables that `from_env` reads for each."""
    features: Mapping[str, str] = field(default_factory=dict)
    quirks: Mapping[str, Any] = field(default_factory=dict)
    """Changes to the fields of `Quirks`, for every model that it serves."""
    model_quirks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further changes, by a pattern for the names of the models that they apply to."""

    def quirks_for(self, model: str) -> dict[str, Any]:
        """Return all the changes to one model's quirks."""
        quirks = dict(self.quirks)
        for names, changes in self.model_quirks.items():
            quirks |= changes if re.search(names, model) else {}
        return quirks


def _compatible(prefix: str, url: str | None, **more: Any) -> Preset:
    """A server of Chat Completions, whose variables begin with `prefix`."""
    more.setdefault("embedder", _EMBEDDINGS)
    return Preset(CHAT, (f"{prefix}_API_KEY",), f"{prefix}_BASE_URL", url=url, **more)


_OPENAI = ("OPENAI_API_KEY",), "OPENAI_BASE_URL"
_ACCOUNT = {"organization": ("OPENAI_ORG_ID",), "project": ("OPENAI_PROJECT_ID",)}
_SELF_HOSTED = {
    "schema_output": "without_tools",
    "reads_schema": False,
    "force_answer": False,
    "reasoning_field": "template",
}

WINDOWS = {
    r"gemini-(2\.5|3|3\.1)-pro(-preview.*)?$": 1_048_576,
    r"llama-3\.[13]-\d+b-(instant|versatile)$": 131_072,
}
"""Context windows that genai-prices lacks, by a pattern for the model's name."""

PRESETS = {
    "openai": Preset(
        RESPONSES, *_OPENAI, embedder=_EMBEDDINGS, prices="openai", variables=_ACCOUNT
    ),
    "openai-chat": Preset(
        CHAT, *_OPENAI, embedder=_EMBEDDINGS, prices="openai", variables=_ACCOUNT
    ),
    "custom": _compatible("OPENAI", None, needs_url=True),
    "anthropic": Preset(
        "anthropic.AnthropicModel", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", prices="anthropic"
    ),
    "gemini": Preset(
        "gemini.GeminiModel",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        embedder="gemini.GeminiEmbedder",
        prices="google",
    ),
    "ollama": Preset(
        "ollama.OllamaModel",
        ("OLLAMA_API_KEY",),
        "OLLAMA_HOST",
        needs_key=False,
        embedder="ollama.OllamaEmbedder",
    ),
    "bedrock": Preset(
        "bedrock.BedrockModel",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        needs_key=False,
        embedder="bedrock.BedrockEmbedder",
        prices="aws",
    ),
    "azure": Preset(
        RESPONSES,
        ("AZURE_OPENAI_API_KEY",),
        "AZURE_OPENAI_ENDPOINT",
        needs_url=True,
        embedder=_EMBEDDINGS,
        prices="azure",
    ),
    "vertex": Preset(
        "gemini.VertexGeminiModel",
        (),
        "GOOGLE_VERTEX_BASE_URL",
        needs_key=False,
        claude="anthropic.VertexAnthropicModel",
        prices="google",
        variables={
            "project": ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
            "location": ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
        },
    ),
    "ark": Preset(
        RESPONSES,
        ("ARK_API_KEY",),
        "ARK_BASE_URL",
        url="https://ark.cn-beijing.volces.com/api/v3/",
        embedder=_EMBEDDINGS,
    ),
    "qwen": _compatible("DASHSCOPE", None, needs_url=True, quirks={"reasoning_field": "qwen"}),
    "openrouter": _compatible(
        "OPENROUTER",
        "https://openrouter.ai/api/v1/",
        prices="openrouter",
        quirks={"reasoning_field": "openrouter"},
    ),
    "groq": _compatible(
        "GROQ",
        "https://api.groq.com/openai/v1/",
        embedder=None,
        prices="groq",
        features={"audio_input": "unsupported"},
        quirks={"schema_output": "never", "json_mode": True},
        model_quirks={
            "gpt-oss": {"schema_output": "without_tools"},
            "qwen3-32b": {"efforts": ("none",)},
        },
    ),
    "deepseek": _compatible(
        "DEEPSEEK",
        "https://api.deepseek.com/",
        embedder=None,
        prices="deepseek",
        features={"audio_input": "unsupported"},
        quirks={
            "schema_output": "never",
            "json_mode": True,
            "refused_when_thinking": {"tool_choice"},
            "reasoning_field": "deepseek",
            "reasoning_on_calls": True,
        },
    ),
    "mistral": _compatible(
        "MISTRAL",
        "https://api.mistral.ai/v1/",
        prices="mistral",
        quirks={
            "call_ids": "[A-Za-z0-9]{9}",
            "reply_after_results": True,
            "force_answer": True,
            "seed_field": "random_seed",
            "stream_options": False,
        },
        model_quirks={"small|medium": {"efforts": ("none", "high")}, "magistral": {"efforts": ()}},
    ),
    "xai": _compatible(
        "XAI",
        "https://api.x.ai/v1/",
        embedder=None,
        prices="x-ai",
        features={"audio_input": "unsupported"},
    ),
    "together": _compatible(
        "TOGETHER",
        "https://api.together.xyz/v1/",
        prices="together",
        quirks={"reasoning_field": "together"},
        model_quirks={
            "(?i)deepseek|qwen3|glm|kimi|minimax": {"efforts": ("none", "low", "medium", "high")}
        },
    ),
    "vllm": _compatible("VLLM", "http://127.0.0.1:8000/v1/", needs_key=False, quirks=_SELF_HOSTED),
    "llama-cpp": _compatible(
        "LLAMA", "http://127.0.0.1:8080/v1/", needs_key=False, quirks=_SELF_HOSTED
    ),
}
