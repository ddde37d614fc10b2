"""Decodes a `generateContent` reply, streamed or not, into events."""

from typing import Any

from runweave.core import JsonObject
from runweave.core.extend import dump_exact_json
from runweave.model import (
    Audio,
    Document,
    Image,
    Opaque,
    ProviderError,
    Reasoning,
    Text,
    TokenUsage,
    VendorUsage,
)

from .._transport import Decoder, count, vendor_error

_CHUNK = frozenset({"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"})
_CANDIDATE = frozenset({"content", "finishReason", "index"})
_TEXT_PART = frozenset({"text", "thought", "thoughtSignature"})
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_FILTERS_MORE = ("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION")
_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", "FINISH_REASON_UNSPECIFIED": "unknown"}
_REASONS |= dict.fromkeys(_FILTERS + _FILTERS_MORE, "content_filter")
_FAILURES = frozenset(
    {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE"}
    | {"PUP_LIMITED_DISABLED"}
)
_MEDIA: dict[str, type[Image | Audio | Document]] = {"image": Image, "audio": Audio}
_TEXT = Text()


class GeminiDecoder(Decoder):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._reason: object = None

    def on_event(self, data: JsonObject) -> None:
        if not self.started:
            self.identify(data.get("responseId"), data.get("modelVersion"))
        if usage := data.get("usageMetadata"):
            self._count(usage)
        if reason := (data.get("promptFeedback") or {}).get("blockReason"):
            blocked = _failure(f"The prompt was blocked ({reason}). Change it.", reason)
            blocked.metadata["retry.lasting"] = True
            raise blocked
        self.note_unknown("", data, _CHUNK)
        for position, candidate in enumerate(data.get("candidates") or ()):
            if candidate.get("index", position):
                self.note("candidate", candidate)
                continue
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._part(part)
            self.note_unknown("candidate.", candidate, _CANDIDATE)
            self._reason = reason = candidate.get("finishReason") or self._reason
            if reason in _FAILURES:
                raise _failure(f"The model gave no usable answer ({reason}). Call again.", reason)

    def on_whole(self, data: Any) -> None:
        for chunk in data if isinstance(data, list) else [data]:
            if chunk.get("error"):
                raise vendor_error(chunk)
            self.on_event(chunk)

    def on_end(self) -> None:
        if self._reason:  # not at once, for more usage may follow it
            self.complete(self._reason, _REASONS)

    def _count(self, usage: JsonObject) -> None:
        said, thought = count(usage, "candidatesTokenCount"), count(usage, "thoughtsTokenCount")
        asked = count(usage, "promptTokenCount")
        made = None if said is None and thought is None else (said or 0) + (thought or 0)
        if by_tools := count(usage, "toolUsePromptTokenCount"):  # what Google's own tools read
            asked = (asked or 0) + by_tools
        if asked is not None or made is not None:
            cached = count(usage, "cachedContentTokenCount")
            raw = (VendorUsage("gemini", usage, service_tier=_tier(usage)),)
            self.report(
                TokenUsage(asked, made, cached_tokens=cached, reasoning_tokens=thought, raw=raw)
            )

    def _part(self, part: JsonObject) -> None:
        signature = self.text(part.get("thoughtSignature"))
        if part.get("functionCall"):
            self._text(part.get("text"), bool(part.get("thought")), None)
        elif part.keys() <= _TEXT_PART or "text" in part:
            self.note_unknown("part.", part, _TEXT_PART)
            return self._text(part.get("text"), bool(part.get("thought")), signature)
        self.end("text")
        self.end("thought")
        if call := part.get("functionCall"):
            self.open("call", self.call(call.get("id"), call["name"], provider=self.issuer))
            self.write("call", dump_exact_json(call.get("args") or {}))
            return self.end("call", signature)
        if (inline := part.get("inlineData")) and not part.get("thought"):
            kind = _MEDIA.get(inline["mimeType"].partition("/")[0], Document)
            if not isinstance(inline["data"], str) or not inline["mimeType"]:
                raise TypeError
            self.add(kind(data=inline["data"], media_type=inline["mimeType"]))
            if signature:  # media has no place for it
                self.add(Reasoning(provider=self.issuer, signature=signature, redacted=True))
            return None
        self.add(Opaque(self.issuer, "part", part))  # such as code that the vendor ran
        return self.note("part", sorted(part))

    def _text(self, text: object, thought: bool, signature: str | None) -> None:
        key, other = ("thought", "text") if thought else ("text", "thought")
        if text or signature:
            self.end(other)
        if signature:  # a signed part is never merged with its neighbours
            self.open(key, (Reasoning if thought else Text)(provider=self.issuer))
            self.write(key, text)
            self.end(key, signature)
        else:
            self.write(key, text, Reasoning(provider=self.issuer) if thought else _TEXT)


def _tier(usage: JsonObject) -> str | None:
    """Read `flex` from `serviceTier`, or from Vertex AI's `ON_DEMAND_FLEX`."""
    said = usage.get("serviceTier") or usage.get("trafficType")
    return said.lower().rpartition("_")[2] if type(said) is str else None


def _failure(message: str, reason: object) -> ProviderError:
    return ProviderError(message, metadata={"provider.error_type": str(reason)})
