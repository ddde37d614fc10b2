"""For writing a package that keeps conversations, as `runweave.service` does."""

from ._policies.policy import Screened, screen
from ._reply import Reply, ReplyCall
from ._transcript.notices import Notice
from ._transcript.reading import read_open_calls

__all__ = [
    "Notice",
    "Reply",
    "ReplyCall",
    "Screened",
    "read_open_calls",
    "screen",
]
