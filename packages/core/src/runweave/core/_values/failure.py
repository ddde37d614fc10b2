"""What a store keeps of an exception: enough to find its cause, and by default none of its text."""

import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Self

from .errors import RunweaveError, error_kind
from .frozen import frozen
from .json import JsonObject
from .redaction import redact, shortened

# Under any other error lies the exception of a driver or an HTTP client, which may quote a key.
_WRAP_USER_CODE = frozenset(
    ("invocation", "execution", "in_doubt", "reconciliation", "step_failed", "race_failed")
)
_DEEPEST = 10


@frozen
class KeepErrors:
    """A run policy that stores the text of the program's own exceptions, redacted.

    It goes to the store alone, and to no journal, span or model.
    """


@frozen
class Failure:
    """Why a run or a call failed. `str` gives it in a sentence or two."""

    kind: str
    type: str | None = None
    """The class of the exception that began it. It is None in a run of format 1."""
    place: str | None = None
    """Where in the program that was raised, as in `refund.py:12 in main`."""
    message: str | None = None
    """What runweave's own errors said, which is safe to store."""
    status: int | None = None
    """The HTTP status with which a provider answered."""
    text: str | None = None
    """What the program's own exception said, redacted, if the run had `KeepErrors`."""
    is_own: bool = False
    """Whether it began with the program's own exception, as opposed to a `RunweaveError`."""

    @classmethod
    def of(cls, error: BaseException, *, keep_text: bool = False) -> Self:
        """Describe an exception by the chain of its causes."""
        chain = list(_causes(error))
        ours = [each for each in chain if isinstance(each, RunweaveError)]
        message, origin = "", chain[-1]
        for each in ours:
            if (said := str(each.message)).rstrip(".") not in message:
                message = said if message.rstrip(".") in said else f"{message} {said}"
        statuses = (each.metadata.get("http.status") for each in ours)
        is_own = not isinstance(origin, RunweaveError)
        return cls(
            error_kind(error),
            type(origin).__name__,
            next(filter(None, map(_place, reversed(chain))), None),
            shortened(message) or None,
            next((status for status in statuses if type(status) is int), None),
            redact(_text(origin)) if is_own and keep_text else None,
            is_own,
        )

    @property
    def is_withheld(self) -> bool:
        """Whether there was text that only `KeepErrors` would have stored."""
        return self.is_own and self.text is None

    @property
    def cause(self) -> str:
        """A few words that failures of the same sort share, and that hold no content."""
        name = self.type or self.kind.replace("_", " ")
        return name if self.status is None else f"{name} {self.status}"

    def __str__(self) -> str:
        place = f" at {self.place}" if self.place else ""
        if self.is_own:
            own = f"{self.type}{place}: {self.text}" if self.text else f"{self.type}{place}"
            return f"{self.message} {own}" if self.message else own
        if self.type is None:
            return self.message or f"error: {self.cause}"
        return f"{self.cause}{place}: {self.message or ''}".removesuffix(": ")

    def to_json(self) -> JsonObject:
        """Give the fields that are known."""
        return {k: v for k, v in asdict(self).items() if v is not None and v is not False}

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        """Read what `to_json` gave."""
        return cls(**{f.name: data[f.name] for f in fields(cls) if f.name in data})


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Go down from an error to the one that began it. Of a group, follow the first."""
    for _ in range(_DEEPEST):
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        yield error
        if not isinstance(error, RunweaveError) or not isinstance(error.__cause__, Exception):
            return
        if not isinstance(error.__cause__, RunweaveError) and error.kind not in _WRAP_USER_CODE:
            return
        error = error.__cause__


def _place(error: BaseException) -> str | None:
    """Name the last line of the program in a traceback, or else the last of any library."""
    found: dict[bool, str] = {}
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "runweave" and package not in sys.stdlib_module_names:
            *folders, file = os.path.normpath(frame.f_code.co_filename).split(os.sep)
            is_installed = not {"site-packages", "dist-packages"}.isdisjoint(folders)
            found[is_installed] = shortened(f"{file}:{line} in {frame.f_code.co_name}")
    return found.get(False) or (None if isinstance(error, RunweaveError) else found.get(True))


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # its `__str__` is the program's code too
        return ""
