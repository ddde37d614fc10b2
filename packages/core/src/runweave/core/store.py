"""For writing a store: implement `Store`, or on SQL, subclass `GroupStore` with a `Database`."""

from typing import TYPE_CHECKING

from ._storage.protocol import Append, Header, Indexed, Lease, Notifying, Store
from ._values.json import load_entry
from ._values.late import import_late

if TYPE_CHECKING:
    from ._storage.group import Database, Group
    from ._storage.group_commit import GroupStore

import_late(__name__, "._storage.group", "._storage.group_commit")

__all__ = [
    "Append", "Database", "Group", "GroupStore", "Header", "Indexed", "Lease", "Notifying", "Store",
    "load_entry",
]  # fmt: skip
