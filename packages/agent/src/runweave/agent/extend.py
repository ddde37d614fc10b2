"""For writing a package that keeps conversations, as `runweave.service` does."""

from ._policies.policy import screen
from ._reply import Reply, ReplyCall
from ._transcript.notices import Notice
from ._transcript.reading import read_open_calls

__all__ = [
    "Notice",
    "Reply",
    "ReplyCall",
    "read_open_calls",
    "screen",
]
