"""For writing a package that calls models, as the agent and providers packages do."""

from ._attachments import omit_media
from ._codec import stored_content
from ._metering import attempt_usage
from ._model import MeteredContext
from ._output import answer_text

__all__ = ["MeteredContext", "answer_text", "attempt_usage", "omit_media", "stored_content"]
