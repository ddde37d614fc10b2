"""Adapters for the OpenAI, Anthropic, Gemini and Ollama wire protocols."""
