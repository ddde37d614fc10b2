"""Ollama's native API."""

from ._model import OllamaEmbedder, OllamaModel

__all__ = ["OllamaEmbedder", "OllamaModel"]
