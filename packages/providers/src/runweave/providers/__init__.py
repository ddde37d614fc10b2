"""Adapters for the OpenAI, Anthropic, Gemini, Bedrock and Ollama wire protocols."""

from ._connect import (
    ConnectedEmbedder,
    ConnectedModel,
    connect,
    connect_embedder,
    embedder_from_env,
    from_env,
)

__all__ = [
    "ConnectedEmbedder",
    "ConnectedModel",
    "connect",
    "connect_embedder",
    "embedder_from_env",
    "from_env",
]
