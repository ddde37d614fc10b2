"""Google's Gemini API, also served by Vertex AI."""

from ._model import GeminiModel

__all__ = ["GeminiModel"]
