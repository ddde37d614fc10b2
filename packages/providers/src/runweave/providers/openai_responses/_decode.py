"""Decodes a Responses reply, streamed or not, into events.

An item's `done` event is the authority on it: deltas only bring its text early, and a server may
leave out any of them.
"""

from dataclasses import dataclass, field
from typing import Any

from runweave.core import JsonObject
from runweave.model import Citation, Heartbeat, Opaque, Reasoning, Refusal, Text

from .._transport import Decoder, openai_usage, vendor_error

_DELTAS = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "call",
}
_REPEATED = frozenset(
    {name.replace(".delta", ".done") for name in _DELTAS}
    | {"response.content_part.added", "response.content_part.done"}
    | {"response.reasoning_summary_part.added", "response.reasoning_summary_part.done"}
    | {"response.output_text.annotation.added"}
)
_READ = {"id", "object", "model", "status", "output", "usage", "error", "incomplete_details"}
_ECHOED = frozenset(
    _READ
    | {"background", "completed_at", "created_at", "frequency_penalty", "instructions", "metadata"}
    | {"max_output_tokens", "max_tool_calls", "parallel_tool_calls", "presence_penalty", "store"}
    | {"previous_response_id", "prompt_cache_key", "prompt_cache_retention", "reasoning", "text"}
    | {"safety_identifier", "service_tier", "temperature", "tool_choice", "tools", "top_logprobs"}
    | {"top_p", "truncation", "user", "billing", "prompt_cache_options", "output_text"}
)
_REASONS = {"completed": "stop", "max_output_tokens": "length", "failed": "error"}


@dataclass(eq=False, slots=True)
class _Item:
    place: int | None
    """Kept for the item's first part, so that content is in the order in which items began."""
    data: JsonObject
    written: dict[str, int] = field(default_factory=dict)
    """For each kind of block that was opened, how many characters it has."""
    done: bool = False


class ResponsesDecoder(Decoder):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._items: dict[object, _Item] = {}
        self._begun: list[_Item] = []

    def on_event(self, data: JsonObject) -> None:
        name = data.get("type", "")
        if kind := _DELTAS.get(name):
            self._write(self._item(data, {}), kind, data.get("delta"))
        elif name == "response.output_item.added":
            self._item(data, data["item"], added=True)
        elif name == "response.output_item.done":
            self._finish(self._item(data, data["item"]), data["item"])
        elif name in ("response.created", "response.in_progress", "response.queued"):
            self.identify(data["response"].get("id"), data["response"].get("model"))
        elif name in ("response.completed", "response.incomplete", "response.failed"):
            self._conclude(data["response"], name.partition(".")[2])
        elif name == "error":
            raise vendor_error(data)
        elif name == "keepalive":
            self.events.append(Heartbeat())
        elif name not in _REPEATED:
            self.note(self.text(name) or "event", data)

    def on_whole(self, data: Any) -> None:
        if not isinstance(data["output"], list):
            raise TypeError
        self._conclude(data, data.get("status"))

    def _conclude(self, response: JsonObject, status: object) -> None:
        self.identify(response.get("id"), response.get("model"))
        if usage := response.get("usage"):
            self.report(openai_usage(usage, "responses", response.get("service_tier")))
        if status == "failed" or response.get("error"):
            raise vendor_error(response.get("error") or "The response failed")
        begun = self._begun
        by_id = {item.data["id"]: item for item in begun if item.data.get("id")}
        by_id |= {item.data["call_id"]: item for item in begun if _call_id(item.data)}
        for position, data in enumerate(response.get("output") or ()):
            item = by_id.get(_call_id(data)) or by_id.get(data.get("id"))
            item = item or self._items.get(position) or self._items.get(data.get("id"))
            if item is None and position >= len(begun):
                item = _Item(None, data)
            if item is not None:
                self._finish(item, data)
        self.note_unknown("", response, _ECHOED)
        if status in ("queued", "in_progress"):
            self.warn("response.unfinished", "The response is still being made in the background.")
        self.complete((response.get("incomplete_details") or {}).get("reason") or status, _REASONS)

    def _item(self, event: JsonObject, data: JsonObject, *, added: bool = False) -> _Item:
        key = event.get("output_index")
        if key is None:
            key = event.get("item_id") or data.get("id") or data.get("call_id")
        if (item := self._items.get(key)) is None or (added and item.done):  # an index is reused
            item = self._items[key] = _Item(self.reserve(), data)
            self._begun.append(item)
        return item

    def _write(self, item: _Item, kind: str, text: Any, *, always: bool = False) -> None:
        if item.done or not (text or always):
            return
        if kind not in item.written:
            if kind == "call" and not item.data.get("name"):
                return  # it will come whole
            self.open((item, kind), self._seed(item.data, kind), item.place)
            item.place, item.written[kind] = None, 0
        self.write((item, kind), text)
        item.written[kind] += len(text or "")

    def _seed(self, data: JsonObject, kind: str) -> Any:
        if kind == "call":
            return self.call(data.get("call_id"), data["name"], provider=self.issuer)
        seed = {"text": Text, "refusal": Refusal, "reasoning": Reasoning}[kind]
        return seed(provider=self.issuer)

    def _close(
        self, item: _Item, kind: str, text: str, extra: JsonObject, signature: object = None
    ) -> None:
        rest = text[item.written.get(kind, 0) :]
        self._write(item, kind, rest, always=kind in ("call", "reasoning"))
        self.end((item, kind), signature, extra or None)

    def _finish(self, item: _Item, data: JsonObject) -> None:
        if item.done:
            return
        item.data, kind = data, data["type"]
        if kind == "message":
            self._message(item, data)
        elif kind == "function_call":
            if not data["name"]:
                raise TypeError
            extra = _kept(data, "id", "namespace", "caller")
            self._close(item, "call", data.get("arguments") or "", extra)
        elif kind == "reasoning":
            pieces = [*(data.get("summary") or ()), *(data.get("content") or ())]
            text = "".join([piece.get("text") or "" for piece in pieces])
            extra = {"item": {"summary": []} | _kept(data, "type", "id", "summary", "content")}
            self._close(item, "reasoning", text, extra, data.get("encrypted_content"))
        else:  # the work of a tool that the vendor ran, which must go back with the rest
            self.add(Opaque(self.issuer, "input_item", data), item.place)
            item.place = None
            self.note(f"item.{kind}", _kept(data, "id", "status"))
        item.done = True

    def _message(self, item: _Item, data: JsonObject) -> None:
        parts = data.get("content") or ()
        for kind, name, key in ("text", "output_text", "text"), ("refusal", "refusal", "refusal"):
            text = "".join([part[key] for part in parts if part["type"] == name])
            self._close(item, kind, text, _kept(data, "id", "phase"))
        for part in parts:
            if part["type"] not in ("output_text", "refusal"):
                self.note("message.content", part)
            for cited in part.get("annotations") or ():
                title = self.text(cited.get("title") or cited.get("filename"))
                url = self.text(cited.get("url"))
                self.add(Citation(title=title, url=url, provider=self.issuer, extra=cited))


def _call_id(data: JsonObject) -> object:
    return data.get("call_id") if data.get("type") == "function_call" else None


def _kept(data: JsonObject, *names: str) -> JsonObject:
    return {name: data[name] for name in names if data.get(name)}
