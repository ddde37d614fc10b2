"""A runtime for LLM agents that act on the world."""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)
