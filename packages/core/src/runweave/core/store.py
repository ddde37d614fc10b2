"""For writing a store: implement `Store`, or on SQL, subclass `GroupStore` with a `Database`."""

from ._storage.group_commit import Database, Group, GroupStore
from ._storage.protocol import Append, Header, Indexed, Lease, Notifying, Store
from ._values.json import load_entry

__all__ = [
    "Append", "Database", "Group", "GroupStore", "Header", "Indexed", "Lease", "Notifying", "Store",
    "load_entry",
]  # fmt: skip
