"""Replying to an inbox item, and saying truthfully what that did."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from runweave.core import Conflict, InboxItem, InvalidInput, JsonObject, NotFound, Store
from runweave.core.extend import load_exact_json
from runweave.effect import Decision, Inbox, Withdrawn

from ._inbox import waiting_items

_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "nothing",
}


@dataclass(frozen=True, slots=True)
class Receipt:
    """What came of a reply."""

    decision: Decision
    is_new: bool
    """False if the same reply had been given before, so that this one changed nothing."""
    successor: InboxItem | None
    """The item that waits now at the same place, as when an effect has come into doubt again."""


async def answer(
    store: Store,
    id: str,
    text: str,
    *,
    by: str | None = None,
    edit: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> Receipt:
    """As `Inbox.answer`, but a question of a cancelled run raises `Withdrawn`."""
    item = await _find(store, id)
    is_gone = item and item.kind == "question" and item not in await waiting_items(store, _run(id))
    if is_gone and await _decision(store, id) is None:
        raise Withdrawn(f"{id!r} was withdrawn, because its run was cancelled.")
    return await _reply(
        store, id, lambda: Inbox(store).answer(id, text, by=by, edit=edit, note=note)
    )


async def settle(
    store: Store,
    id: str,
    outcome: Literal["completed", "not_executed", "failed"],
    *,
    output: Any = None,
    by: str | None = None,
    note: str | None = None,
) -> Receipt:
    """As `Inbox.resolve`, but a result of the wrong type is refused now, and nothing is stored."""
    inbox = Inbox(store)
    if outcome == "completed" and await _find(store, id):
        try:
            await inbox.check_result(id, output)
        except InvalidInput as error:
            wanted = schema_in_words(await inbox.schema(id))
            raise InvalidInput(f"{error} Give {wanted}. Nothing was stored.") from None
    return await _reply(
        store, id, lambda: inbox.resolve(id, outcome, output=output, by=by, note=note)
    )


async def read_result(store: Store, id: str, typed: str) -> Any:
    """Read a result as a person types it: as JSON if that fits the effect, or else as text."""
    if not (typed := typed.strip()):
        return None
    inbox, readings = Inbox(store), list[Any]()
    with suppress(ValueError, RecursionError):
        readings.append(load_exact_json(typed))
    if not readings and typed[0] in '{["':
        wanted = schema_in_words(await inbox.schema(id))
        raise InvalidInput(f"The result is not valid JSON. Give {wanted}. Nothing was stored.")
    if not typed.startswith(("{", "[")):
        readings.append(typed)
    for reading in readings:
        with suppress(InvalidInput):
            await inbox.check_result(id, reading)
            return reading
    return readings[0]


def schema_in_words(schema: JsonObject | None) -> str:
    """Say what fits a JSON Schema, as in `a whole number` or `JSON like {"id": text}`."""
    if not schema:
        return 'text, or JSON such as 7 or {"id": 7}'
    words = _shape(schema, schema, 0)
    return f"JSON like {words}" if words.startswith(("{", "[")) else words


def _shape(part: Any, whole: JsonObject, depth: int) -> str:
    if not isinstance(part, dict) or depth > 5:
        return "anything"
    if "$ref" in part:
        name = str(part["$ref"]).rpartition("/")[2]
        return _shape(whole.get("$defs", {}).get(name), whole, depth + 1)
    if values := part.get("enum", [part["const"]] if "const" in part else None):
        return " or ".join(f'"{each}"' if isinstance(each, str) else str(each) for each in values)
    kind = part.get("type")
    listed = [{"type": each} for each in kind] if isinstance(kind, list) else None
    if options := part.get("anyOf") or part.get("oneOf") or listed:
        return " or ".join(dict.fromkeys(_shape(each, whole, depth + 1) for each in options))
    if kind == "array":
        return f"[{_shape(part.get('items'), whole, depth + 1)}, …]"
    if kind == "object":
        fields = part.get("properties", {}).items()
        shown = [f'"{name}": {_shape(each, whole, depth + 1)}' for name, each in fields]
        return "{" + ", ".join(shown or ["…"]) + "}"
    return _TYPES.get(str(kind), "anything")


async def _reply(store: Store, id: str, send: Callable[[], Awaitable[None]]) -> Receipt:
    earlier = await _decision(store, id)
    try:
        await send()
    except Conflict as error:
        if earlier is not None and (successor := await _successor(store, earlier)):
            raise Conflict(f"{error} A new one waits, as {successor.id!r}.") from None
        raise
    if (decision := earlier or await _decision(store, id)) is None:
        raise NotFound(f"The run of {id!r} was deleted just as it had its reply.")
    return Receipt(decision, earlier is None, await _successor(store, decision))


async def _find(store: Store, id: str) -> InboxItem | None:
    with suppress(NotFound):
        return await Inbox(store).get(id)
    return None


async def _decision(store: Store, id: str) -> Decision | None:
    return next((d for d in await Inbox(store).decisions(_run(id)) if d.item.id == id), None)


async def _successor(store: Store, decision: Decision) -> InboxItem | None:
    old = decision.item
    items = await waiting_items(store, _run(old.id))
    return next((i for i in items if (i.address, i.kind) == (old.address, old.kind)), None)


def _run(item_id: str) -> str:
    return item_id.rpartition(":")[0]
