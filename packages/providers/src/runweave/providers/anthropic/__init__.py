"""Anthropic's Messages API."""

from ._model import AnthropicModel

__all__ = ["AnthropicModel"]
