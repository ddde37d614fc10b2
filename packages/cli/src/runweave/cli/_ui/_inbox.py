"""The inbox, and the one request that changes the store."""

from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from runweave.core import InboxItem, InvalidInput, digest
from runweave.core.extend import load_exact_json
from runweave.effect import Inbox

from ._page import paged, render, store_of, text

_ITEMS = 20


async def inbox(request: Request) -> Response:
    items, only = await Inbox(store_of(request)).items(), request.query_params.get("run")
    shown = [item for item in items if only in (None, item.execution_id)]
    return render(request, "inbox", items=paged(request, shown, _ITEMS), only=only, **_state(items))


async def waiting(request: Request) -> Response:
    """Tell the script how much waits. Pages leave this to it, as it takes longer the more does."""
    return JSONResponse(_state(await Inbox(store_of(request)).items()))


def _state(items: Sequence[InboxItem]) -> dict[str, object]:
    return {"count": len(items), "digest": digest(sorted(item.id for item in items))}


async def reply(request: Request) -> Response:
    """Store a reply. A receipt follows, not the inbox, where a second click would hit the next."""
    body = (await request.body()).decode(errors="replace")
    form = {name: value.replace("\r\n", "\n").strip() for name, value in parse_qsl(body)}
    id = text(request, "item")
    title = await _store(Inbox(store_of(request)), id, form)
    return render(request, "receipt", title=title, id=id.rpartition(":")[0])


async def _store(inbox: Inbox, id: str, form: Mapping[str, str]) -> str:
    words = form.get("text", "")
    match form.get("choice"):
        case "approve":
            await inbox.answer(id, "yes")
            return "Approved"
        case "refuse":
            await inbox.answer(id, f"no: {words}" if words else "no")  # no reason can approve
            return "Refused"
        case "answer" if words:
            await inbox.answer(id, words)
            return "Answered"
        case "completed":
            await inbox.resolve(id, "completed", output=_output(words))
            return "Settled: it happened"
        case "not_executed":
            await inbox.resolve(id, "not_executed")
            return "Settled: it will be tried again"
        case "failed":
            await inbox.resolve(id, "failed")
            return "Settled: it failed"
    raise InvalidInput("The reply is empty, so nothing was stored. Go back and give one.")


def _output(words: str) -> object:
    try:
        return load_exact_json(words) if words else None
    except (ValueError, RecursionError):
        raise InvalidInput(
            'A result is JSON, such as 7, "sent" or {"id": 7}. Nothing was stored: go back and '
            "correct it."
        ) from None
