"""`WhileWaiting`: what the user is told when the model leaves a call waiting without a word."""

from runweave.agent import Policy
from runweave.core import InvalidInput


class WhileWaiting(Policy):
    """Gives its `text` to a conversation's reply that ends as `waiting` and has none of its own.

    The user sees it as the agent's, and the model is not sent it.
    """

    def __init__(self, text: str) -> None:
        if not (isinstance(text, str) and text.strip()):
            raise InvalidInput("`WhileWaiting` takes a sentence for the user.")
        self.text = text
