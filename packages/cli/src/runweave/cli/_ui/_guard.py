"""Who may use the viewer, and what a browser may do with its pages.

The token is the first segment of every path, and never a cookie, which a browser would also send to
every other port of this machine. Links are all relative, so no page holds it.
"""

from secrets import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form's Origin would be null
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Serves an app below `/TOKEN`, to requests for this address that no other site has made."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        suffix = "" if port == 80 else f":{port}"
        self._hosts = (f"127.0.0.1{suffix}", f"localhost{suffix}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope)
        app = self._app if refusal is None else PlainTextResponse(refusal, 403)
        await app({**scope, "root_path": f"/{self._token}"}, receive, send_guarded)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if (host := headers.get("host")) not in self._hosts:
            return f"The viewer answers only as {' or '.join(self._hosts)}."
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not compare_digest(given.encode(errors="replace"), self._token.encode()):
            return "Open the whole address that `runweave ui` printed. It changes at each start."
        origin, reading = headers.get("origin"), scope["method"] in ("GET", "HEAD")
        if origin != f"http://{host}" and not (reading and origin is None):
            return "The viewer takes requests only from its own pages."
        return None
