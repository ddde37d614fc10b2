"""For writing a package that keeps conversations, as `runweave.service` does."""

from ._policies.policy import screen
from ._reply import Reply, ReplyCall

__all__ = ["Reply", "ReplyCall", "screen"]
