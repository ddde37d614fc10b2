"""Whose an execution is: its account and its labels."""

from collections.abc import Mapping
from dataclasses import field

from .._values.errors import Conflict, InvalidInput
from .._values.frozen import frozen
from .._values.labels import require_account_name, require_labels


@frozen
class Marks:
    """They hold for a whole execution. They can be added to, and never changed or taken away."""

    account: str | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def checked(account: str | None, labels: Mapping[str, str] | None) -> "Marks":
        name = None if account is None else require_account_name(account)
        return Marks(name, require_labels(labels))

    def joined(self, given: "Marks", id: str) -> "Marks":
        """Add what is `given` to the marks of the execution `id`, or raise `Conflict`."""
        if self.account is not None and given.account not in (None, self.account):
            raise Conflict(
                f"{id!r} belongs to another account than {given.account!r}. Use another id."
            )
        for key, value in given.labels.items():
            if self.labels.get(key, value) != value:
                raise Conflict(
                    f"{id!r} has another value for the label {key!r}, and a label never changes. "
                    "Leave it out or use another id. What changes between resumes is `metadata`."
                )
        return Marks(self.account or given.account, require_labels(self.labels | given.labels))

    def require_same(self, account: str | None, labels: Mapping[str, str] | None) -> None:
        """Refuse marks for a child that its execution does not have."""
        given = Marks.checked(account, labels)
        if given.account not in (None, self.account) or given.labels.items() - self.labels.items():
            raise InvalidInput(
                "A child has the account and labels of its root. Give them to the root, or make "
                "an execution of its own with `run.spawn`."
            )
