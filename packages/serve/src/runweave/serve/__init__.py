"""A service's agents and programs over HTTP, AG-UI, the AI SDK's stream and A2A.

To delegate to another server's agent, see `runweave.serve.a2a`.
"""

from ._access.caller import EVERY_RIGHT, Caller, Right
from ._app import App, Authenticate, bearer_tokens
from ._http.limits import Limits

__all__ = ["EVERY_RIGHT", "App", "Authenticate", "Caller", "Limits", "Right", "bearer_tokens"]
