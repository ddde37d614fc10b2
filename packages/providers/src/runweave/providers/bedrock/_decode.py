"""Decodes a Converse or ConverseStream reply into events."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any

from runweave.core import JsonObject
from runweave.core.extend import dump_exact_json
from runweave.model import (
    Citation,
    Opaque,
    ProviderError,
    Reasoning,
    Text,
    TokenUsage,
    ToolCall,
    VendorUsage,
)

from .._transport import Decoder, Framing, arguments_of, count
from ._frames import Frames

_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
    "refusal": "content_filter",
}
_FAILURES = ("malformed_model_output", "malformed_tool_use")
_KNOWN = frozenset({"output", "stopReason", "usage", "metrics", "p"})  # `p` is padding
_TEXT = Text()


@dataclass(eq=False, slots=True)
class _Block:
    """What must wait for a block's end. `start` is set for the work of Amazon's own tools."""

    start: JsonObject | None = None
    deltas: list[JsonObject] = field(default_factory=list)
    signature: str = ""
    redacted: bytes = b""
    citations: list[JsonObject] = field(default_factory=list)


class ConverseDecoder(Decoder):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._unstopped: dict[object, _Block] = {}
        self._reason: object = None
        self._counted = False

    def framing(self, limit: int) -> Framing:
        return Frames(limit)

    def on_event(self, data: JsonObject) -> None:
        [(name, event)] = data.items()
        index = event.get("contentBlockIndex")
        match name:
            case "contentBlockDelta":  # only a tool's block is announced
                self._delta(self._unstopped.setdefault(index, _Block()), event["delta"])
            case "contentBlockStart":
                self._unstopped[index] = self._block(event["start"])
            case "contentBlockStop":
                self._stop(self._unstopped.pop(index, _Block()))
            case "messageStop" | "metadata":
                self._conclude(event)
            case _ if name != "messageStart":
                self.note(name, event)

    def on_whole(self, data: Any) -> None:
        for content in data["output"]["message"]["content"]:
            self._whole_block(content)
        self._counted = True
        self._conclude(data)
        if not self.completed:
            self.complete(None, _REASONS)

    def _whole_block(self, content: JsonObject) -> None:
        block = _Block()
        if call := _client_call(content):
            block = self._block(content)
            self.write(block, dump_exact_json(call.get("input") or {}))
        elif thought := content.get("reasoningContent"):
            self._delta(block, {"reasoningContent": thought.get("reasoningText") or thought})
        elif cited := content.get("citationsContent"):
            for piece in cited.get("content") or ():
                self._delta(block, piece)
            block.citations += cited.get("citations") or ()
        elif "text" in content:
            self._delta(block, content)
        else:
            block.start = content
        self._stop(block)

    def _block(self, start: JsonObject) -> _Block:
        if not (call := _client_call(start)):
            return _Block(start or None)
        self.open(block := _Block(), self.call(call.get("toolUseId"), call["name"]))
        return block

    def _delta(self, block: _Block, delta: JsonObject) -> None:
        if block.start is not None:
            block.deltas.append(delta)
        elif "text" in delta:
            self.write(block, delta["text"], _TEXT)
        elif "toolUse" in delta:
            self.write(block, delta["toolUse"]["input"])
        elif "reasoningContent" in delta:
            thought = delta["reasoningContent"]
            self.write(block, thought.get("text"), Reasoning(provider=self.issuer))
            block.signature += thought.get("signature") or ""
            block.redacted += b64decode(thought.get("redactedContent") or "")
        elif "citation" in delta:
            block.citations.append(delta["citation"])
        else:
            self.note("delta", delta)

    def _stop(self, block: _Block) -> None:
        if block.signature and not self.is_open(block):
            self.open(block, Reasoning(provider=self.issuer))
        self.end(block, block.signature)
        if block.redacted:
            hidden = b64encode(block.redacted).decode()
            self.add(Reasoning(provider=self.issuer, signature=hidden, redacted=True))
        if block.start is not None:
            self.add(Opaque(self.issuer, "block", _assembled(block.start, block.deltas)))
            self.note("block", sorted(block.start))
        for cited in block.citations:
            text = "".join([piece.get("text", "") for piece in cited.get("sourceContent") or ()])
            url = self.text(((cited.get("location") or {}).get("web") or {}).get("url"))
            title = self.text(cited.get("title"))
            self.add(Citation(text=text or None, title=title, url=url, provider=self.issuer))

    def _conclude(self, data: JsonObject) -> None:
        """A stream is whole only with both its stop reason and its usage, which comes last."""
        if usage := data.get("usage"):
            self._counted = True
            self.report(_usage(usage))
        self.note_unknown("", data, _KNOWN)
        self._reason = data.get("stopReason") or self._reason
        if not (self._reason and self._counted):
            return
        if self._reason in _FAILURES:
            raise ProviderError(
                f"The model gave no usable answer ({self._reason}). Call again.",
                metadata={"provider.error_type": self._reason},
            )
        for block in self._unstopped.values():
            self._stop(block)
        self.complete(self._reason, _REASONS)


def _client_call(content: JsonObject) -> JsonObject | None:
    """Return a block's tool call, unless Amazon runs that tool itself."""
    call: JsonObject | None = content.get("toolUse")
    return call if call and call.get("type") in (None, "tool_use") else None


def _assembled(start: JsonObject, deltas: list[JsonObject]) -> JsonObject:
    if deltas and "toolUse" in start:
        written = "".join([delta["toolUse"]["input"] for delta in deltas])
        return {"toolUse": start["toolUse"] | {"input": arguments_of(ToolCall("", "", written))}}
    if deltas and "toolResult" in start:
        content = [piece for delta in deltas for piece in delta["toolResult"]]
        return {"toolResult": start["toolResult"] | {"content": content}}
    if deltas and "image" in start:
        data = b"".join([b64decode(delta["image"]["source"]["bytes"]) for delta in deltas])
        return {"image": start["image"] | {"source": {"bytes": b64encode(data).decode()}}}
    return start


def _usage(usage: JsonObject) -> TokenUsage:
    fresh = count(usage, "inputTokens")
    read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
    return TokenUsage(
        None if fresh is None else fresh + (read or 0) + (written or 0),
        count(usage, "outputTokens"),
        cached_tokens=read,
        cache_write_tokens=written,
        raw=(VendorUsage("bedrock", usage),),
    )
