"""Where Vertex AI is, and Google's usual credentials for it. google-auth is loaded on first use."""

import re
import threading
from importlib.util import find_spec
from typing import Any, Unpack
from urllib.parse import quote

import anyio.to_thread

from runweave.model import InvalidRequest, TransportError

from ._adapter import Adapter, ModelSettings

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class VertexAdapter(Adapter):
    """Sends a publisher's protocol to Vertex AI. Mix it in before that protocol's adapter."""

    _needs_key = False
    _publisher: str

    def __init__(
        self,
        name: str,
        *,
        project: str | None = None,
        location: str | None = None,
        credentials: Any = None,
        **settings: Unpack[ModelSettings],
    ) -> None:
        self._location = location = location or "global"
        if not re.fullmatch(r"[a-z0-9-]+", str(location)):
            raise InvalidRequest("location is 'global', 'us', 'eu' or a region such as 'us-east5'.")
        settings.setdefault("provider", "vertex")
        if settings.get("base_url") is None:
            settings["base_url"] = f"https://{_host(location)}/v1/"
        super().__init__(name, **settings)
        self._issuer = f"{self.provider}@{self._publisher}"
        self._project, self._google = project, credentials
        self._refreshing = threading.Lock()
        if self._has_credentials and credentials is None:
            if not project:
                raise InvalidRequest(f"{self} needs a project. Pass project=, or use from_env.")
        elif not (find_spec("google") and find_spec("google.auth")):
            raise InvalidRequest(
                f"{self} needs google-auth to use Google's credentials. Install "
                "runweave-providers[vertex], or pass an access token as api_key=."
            )

    def __deepcopy__(self, memo: object) -> "VertexAdapter":
        return self  # whose credentials and lock cannot be copied

    def _credentials(self, key: str) -> dict[str, str]:
        is_api_key = key.startswith(("AIza", "AQ."))
        return {"x-goog-api-key": key} if is_api_key else {"authorization": f"Bearer {key}"}

    async def _authorise(self, path: str, body: bytes) -> tuple[str, dict[str, str]]:
        headers: dict[str, str] = {}
        if self._has_credentials and self._google is None:
            _, headers = await super()._authorise(path, body)
        else:
            await anyio.to_thread.run_sync(self._sign_in, headers, abandon_on_cancel=True)
        if not self._project:
            raise InvalidRequest(f"{self} needs a project. Pass project=, or use from_env.")
        place = f"projects/{quote(self._project, safe=':')}/locations/{self._location}"
        return f"{place}/publishers/{self._publisher}/{path}", headers

    def _sign_in(self, headers: dict[str, str]) -> None:
        """Add a fresh token to the headers. This may read files and wait for the network."""
        import google.auth
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        try:
            with self._refreshing:
                if self._google is None:
                    self._google, found = google.auth.default(scopes=_SCOPES)
                    self._project = self._project or found
                self._project = self._project or getattr(self._google, "project_id", None)
                if getattr(self._google, "requires_scopes", False):
                    self._google = self._google.with_scopes(_SCOPES)
                if not self._google.valid:
                    self._google.refresh(Request())
                self._google.apply(headers)
        except exceptions.TransportError:
            raise TransportError(
                "Google's token service could not be reached. Call again.", retry="safe"
            ) from None
        except exceptions.GoogleAuthError as error:
            raise InvalidRequest(
                f"{self} has no usable Google credentials ({type(error).__name__}). Run `gcloud "
                "auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
            ) from error


def _host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"
