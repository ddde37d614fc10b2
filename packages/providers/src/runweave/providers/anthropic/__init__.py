"""Anthropic's Messages API."""

from ._model import AnthropicModel, VertexAnthropicModel

__all__ = ["AnthropicModel", "VertexAnthropicModel"]
