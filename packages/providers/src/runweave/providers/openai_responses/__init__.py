"""OpenAI's Responses API, also served by Azure, Ark and others."""

from ._model import OpenAIResponsesModel

__all__ = ["OpenAIResponsesModel"]
