"""The `Policy` hooks, and the built-in policies."""
