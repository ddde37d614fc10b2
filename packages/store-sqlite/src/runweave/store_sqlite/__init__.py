"""The default durable store, in one SQLite file."""

from ._store import SqliteStore

__all__ = ["SqliteStore"]
