"""For writing a package that serves or reads conversations, as `runweave.serve` does."""

from ._conversations.conversation import MAX_CHARACTERS
from ._conversations.earlier import read_earlier
from ._conversations.guarded import GuardedProgram
from ._conversations.listing import conversation_key
from ._jobs.requests import refuse_if_guarded

__all__ = [
    "MAX_CHARACTERS",
    "GuardedProgram",
    "conversation_key",
    "read_earlier",
    "refuse_if_guarded",
]
