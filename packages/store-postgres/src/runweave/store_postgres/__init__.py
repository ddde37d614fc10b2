"""The PostgreSQL store, for many machines."""

from ._store import PostgresStore

__all__ = ["PostgresStore"]
