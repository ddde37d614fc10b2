"""For packages that keep data of their own in PostgreSQL, and connect as the store does."""

from ._connect import Connector
from ._url import without_secrets

__all__ = ["Connector", "without_secrets"]
