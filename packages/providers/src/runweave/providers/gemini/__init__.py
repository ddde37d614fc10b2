"""Google's Gemini API, also served by Vertex AI."""

from ._model import GeminiEmbedder, GeminiModel, VertexGeminiModel

__all__ = ["GeminiEmbedder", "GeminiModel", "VertexGeminiModel"]
