"""Decodes a Messages reply, streamed or not, into events."""

from dataclasses import dataclass, field
from typing import Any

from runweave.core import JsonObject
from runweave.core.extend import dump_exact_json
from runweave.model import (
    Citation,
    Heartbeat,
    Opaque,
    ProviderError,
    Reasoning,
    Text,
    TokenUsage,
    ToolCall,
    VendorUsage,
)

from .._transport import Decoder, arguments_of, count, vendor_error

_MESSAGE = frozenset({"id", "type", "role", "model", "content", "stop_reason", "usage"})
_INPUTS = frozenset({"input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"})
_COUNTS = _INPUTS | {"output_tokens", "output_tokens_details"}
_COUNTS |= {"cache_creation", "service_tier", "inference_geo"}
_PIECES = {
    ("text", "text_delta"): "text",
    ("thinking", "thinking_delta"): "thinking",
    ("tool_use", "input_json_delta"): "partial_json",
}
_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


@dataclass(eq=False, slots=True)
class _Block:
    place: int
    data: JsonObject
    pieces: dict[str, list[str]] = field(default_factory=dict)
    """The deltas of the fields that are not passed on as they come."""
    citations: list[JsonObject] = field(default_factory=list)
    written: bool = False


def _usage(counts: JsonObject) -> TokenUsage:
    """Add the work that only `iterations` reports: a compaction's, or an advisor's."""
    steps = counts.get("iterations") or ()
    served = next((s.get("model") for s in steps if s.get("type") == "fallback_message"), None)
    raw = [VendorUsage("anthropic", dict(counts), model=Decoder.text(served))]
    raw += [
        VendorUsage("anthropic", step, model=Decoder.text(step.get("model")))
        for step in steps
        if step.get("type") not in ("message", "fallback_message")
    ]

    def total(*names: str) -> int | None:
        known = [n for part in raw for name in names if (n := count(part.counts, name)) is not None]
        return sum(known) if known else None

    return TokenUsage(
        None if total("input_tokens") is None else total(*_INPUTS),
        total("output_tokens"),
        cached_tokens=total("cache_read_input_tokens"),
        cache_write_tokens=total("cache_creation_input_tokens"),
        reasoning_tokens=count(counts.get("output_tokens_details"), "thinking_tokens"),
        raw=tuple(raw),
    )


class MessagesDecoder(Decoder):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._unstopped: dict[object, _Block] = {}
        self._counts: JsonObject = {}
        self._reason: object = None
        self._container: JsonObject | None = None

    def on_event(self, data: JsonObject) -> None:
        match data.get("type"):
            case "content_block_delta":
                self._delta(self._unstopped[data["index"]], data["delta"])
            case "content_block_start":
                if data["index"] in self._unstopped:
                    raise ValueError
                self._unstopped[data["index"]] = self._block(data["content_block"])
            case "content_block_stop":
                self._stop(self._unstopped.pop(data["index"]))
            case "message_start":
                self._message(data["message"])
            case "message_delta":
                self._message(data["delta"] | {"usage": data.get("usage")})
                self.note_unknown("", data, {"type", "delta", "usage"})
            case "message_stop":
                self._conclude()
            case "ping":
                self.events.append(Heartbeat())
            case "error":
                raise vendor_error(data)
            case other:
                self.note(self.text(other) or "event", data)

    def on_whole(self, data: Any) -> None:
        if not isinstance(data["content"], list):
            raise TypeError
        self._message(data)
        self._conclude()

    def _message(self, message: JsonObject) -> None:
        self.identify(message.get("id"), message.get("model"))
        self._reason = message.get("stop_reason") or self._reason
        if usage := message.get("usage"):
            self._count(usage)
        if isinstance(container := message.get("container"), dict):
            self._container = container
        changes = message.get("input_transformations") or ()
        if any(change.get("type") == "thinking_dropped" for change in changes):
            self.warn("reasoning.dropped", "Claude dropped earlier thinking that it could not use.")
        if self._reason == "schema_enforcement_failed":
            raise ProviderError(
                "The model's output did not fit its schema, and was discarded. Call again.",
                metadata={"provider.error_type": self._reason},
            )
        for block in message.get("content") or ():
            self._stop(self._block(block))
        self.note_unknown("", message, _MESSAGE)

    def _count(self, usage: JsonObject) -> None:
        counts = self._counts  # cumulative, and a later event may repeat only some
        padded = not any(usage.get(name) for name in _INPUTS)  # as by a gateway, with zeros
        counts |= {
            name: value
            for name, value in usage.items()
            if value is not None and not (padded and name in _INPUTS and name in counts)
        }
        self.report(_usage(counts))
        self.note_unknown("usage.", usage, _COUNTS)

    def _conclude(self) -> None:
        for block in self._unstopped.values():
            self._stop(block)
        if self._container:
            kept = {name: self._container.get(name) for name in ("id", "expires_at")}
            self.add(Opaque(self.issuer, "container", kept))
        self.complete(self._reason, _REASONS)

    def _block(self, data: JsonObject) -> _Block:
        block = _Block(self.reserve(), data, citations=list(data.get("citations") or ()))
        if data["type"] == "text":
            self._write(block, data.get("text"))
        elif data["type"] == "thinking":
            self._write(block, data.get("thinking"))
        elif data["type"] == "tool_use":
            extra = {key: data[key] for key in ("caller", "toolset_name") if data.get(key)} or None
            call = self.call(data.get("id"), data["name"], provider=self.issuer, extra=extra)
            self.open(block, call, block.place)
        return block

    def _write(self, block: _Block, text: object) -> None:
        if text and not self.is_open(block):  # not before: an overload may yet come instead
            seed = Text() if block.data["type"] == "text" else Reasoning(provider=self.issuer)
            self.open(block, seed, block.place)
        block.written = block.written or bool(text)
        self.write(block, text)

    def _delta(self, block: _Block, delta: JsonObject) -> None:
        kind = block.data["type"]
        if name := _PIECES.get((kind, delta["type"])):
            self._write(block, delta[name])
        elif delta["type"] == "citations_delta":
            block.citations.append(delta["citation"])
        elif kind in ("text", "thinking", "tool_use") and delta["type"] != "signature_delta":
            self.note(f"delta.{delta['type']}", delta)
        else:
            for name, piece in delta.items():
                if name != "type" and isinstance(piece, str):
                    block.pieces.setdefault(name, []).append(piece)

    def _stop(self, block: _Block) -> None:
        data = block.data | {name: "".join(pieces) for name, pieces in block.pieces.items()}
        kind = data["type"]
        if kind == "tool_use" and not block.written:
            self.write(block, dump_exact_json(data.get("input") or {}))
        elif kind == "thinking" and not block.written:
            self.open(block, Reasoning(provider=self.issuer), block.place)
        elif kind == "redacted_thinking":
            hidden = self.text(data["data"])
            self.add(Reasoning(provider=self.issuer, signature=hidden, redacted=True), block.place)
        elif kind not in ("text", "thinking", "tool_use"):  # such as a tool that the vendor ran
            if written := data.pop("partial_json", None):
                data["input"] = arguments_of(ToolCall("", "", written))
            self.add(Opaque(self.issuer, "block", data), block.place)
            self.note(f"block.{kind}", {"id": data.get("id") or data.get("tool_use_id")})
        self.end(block, data.get("signature"))
        for cited in block.citations:
            text, url = self.text(cited.get("cited_text")), self.text(cited.get("url"))
            title = self.text(cited.get("title") or cited.get("document_title"))
            self.add(Citation(text=text, title=title, url=url, provider=self.issuer, extra=cited))
