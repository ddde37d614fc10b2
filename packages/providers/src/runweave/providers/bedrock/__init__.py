"""Amazon Bedrock's Converse API."""

from ._model import BedrockEmbedder, BedrockModel

__all__ = ["BedrockEmbedder", "BedrockModel"]
