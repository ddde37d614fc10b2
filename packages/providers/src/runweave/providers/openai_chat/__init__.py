"""OpenAI's Chat Completions and embeddings, and the many servers that imitate them."""

from ._model import OpenAIChatModel, OpenAIEmbedder

__all__ = ["OpenAIChatModel", "OpenAIEmbedder"]
