"""Decodes a chat completion, streamed or not, into events."""

from dataclasses import dataclass, field
from typing import Any

from runweave.core import JsonObject
from runweave.core.extend import dump_exact_json
from runweave.model import (
    Citation,
    MalformedToolArguments,
    ProtocolError,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
)

from .._transport import Decoder, count, openai_usage, vendor_error

_CHUNK = frozenset(
    {"id", "object", "created", "model", "choices", "usage", "error"}
    | {"obfuscation", "p", "system_fingerprint", "service_tier"}
)
_CHOICE = frozenset({"index", "delta", "message", "finish_reason", "usage"})
_PLAIN = frozenset({"role", "content"})
_MESSAGE = _PLAIN | {"reasoning_content", "reasoning", "refusal", "tool_calls", "annotations"}
_MESSAGE |= {"reasoning_details", "extra_content", "thought_signature"}
_REASONS = (
    dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence", "STOP"), "stop")
    | dict.fromkeys(("model_length", "max_tokens", "MAX_TOKENS"), "length")
    | dict.fromkeys(("function_call", "tool_use"), "tool_calls")
    | {"sensitive": "content_filter"}
)
_PROSE = {"reasoning.text": "text", "reasoning.summary": "summary"}
_MOST_DOUBTS = 16
_TEXT, _REFUSAL = Text(), Refusal()


@dataclass(eq=False, slots=True)
class _Call:
    """A call being put together. Its block opens with the first arguments, once it has a name."""

    place: int
    id: object = None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: JsonObject | None = None
    doubts: int = 0
    """How often the arguments looked whole and were not. Bounded, to keep decoding linear."""

    def whole(self) -> JsonObject | None:
        """Return the arguments if they are complete."""
        looks_whole = self.pieces and self.pieces[-1].rstrip().endswith("}")
        if not looks_whole or self.doubts > _MOST_DOUBTS:
            return None
        arguments = _parsed("".join(self.pieces))
        self.doubts += arguments is None
        return arguments

    def repeats(self, text: str) -> bool:
        """Return whether this text only gives the complete arguments again, or a blank for them."""
        again = _parsed(text) if text.startswith("{") and self.pieces else None
        return again is not None and (held := self.whole()) is not None and again in (held, {})


def _parsed(text: str) -> JsonObject | None:
    try:
        return ToolCall("", "", text).arguments
    except MalformedToolArguments:
        return None


class ChatDecoder(Decoder):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._finish: object = None
        self._answered = self._whole = False
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._by_id: dict[object, _Call] = {}
        self._details: list[tuple[JsonObject, list[str]]] = []
        self._signed: JsonObject = {}
        """Fields of the message that mean nothing here, but must go back with it."""

    def on_event(self, data: JsonObject) -> None:
        if not self.started:
            self.identify(data.get("id"), data.get("model"))
        choices, usage = data.get("choices") or (), data.get("usage")
        if not choices and data.get("object") == "error":
            raise vendor_error(data)
        self.note_unknown("", data, _CHUNK)
        for position, choice in enumerate(choices):
            if position or choice.get("index"):
                raise ProtocolError("The reply has several choices. Ask the server for one.")
            self._answered = True
            if not choice.keys() <= _CHOICE:
                if choice.get("error"):
                    raise vendor_error(choice)
                self.note_unknown("choice.", choice, _CHOICE)
            delta = choice.get("delta")
            if not self.started and choice.get("message") and (self._whole or not delta):
                self._message(choice["message"], whole=True)
            elif delta:
                self._message(delta, whole=False)
            usage = usage or choice.get("usage")
            self._finish = choice.get("finish_reason") or self._finish
        if usage:
            self.report(counted := openai_usage(usage, "chat", data.get("service_tier")))
            if 0 < (counted.total_tokens or 0) < (count(usage, "total_tokens") or 0):
                self.warn("usage.incomplete", "The provider's total is more than input and output.")

    def on_whole(self, data: Any) -> None:
        self._whole = True
        self.on_event(data)
        if not isinstance(data["choices"][0]["message"], dict):
            raise TypeError
        self.on_done()

    def on_end(self) -> None:
        if self._finish:
            self.on_done()

    def on_done(self) -> None:
        if not self._answered:
            raise ProtocolError("The reply ended without a choice. Call again.")
        for call in self._calls:
            self._open_call(call)
            self.end(call, extra=call.extra)
        for detail, pieces in self._details:
            joined = {_PROSE[detail["type"]]: "".join(pieces)} if any(pieces) else {}
            self._signed.setdefault("reasoning_details", []).append(detail | joined)
        if self._signed:
            self.add(Reasoning(provider=self.issuer, redacted=True, extra={"fields": self._signed}))
        self.complete(self._finish, _REASONS)

    def _message(self, message: JsonObject, *, whole: bool) -> None:
        content = message.get("content")
        if type(content) is str and message.keys() <= _PLAIN:
            return self.write("text", content, _TEXT)
        self._think(
            "reasoning_content" if message.get("reasoning_content") else "reasoning", message
        )
        if isinstance(content, list):
            for part in content:
                self._typed_part(part)
        else:
            self.write("text", content, _TEXT)
        self.write("refusal", message.get("refusal"), _REFUSAL)
        for fragment in message.get("tool_calls") or ():
            self._fragment(fragment, whole)
        for annotation in message.get("annotations") or ():
            if cited := annotation.get("url_citation"):
                title, url = self.text(cited.get("title")), self.text(cited.get("url"))
                self.add(Citation(title=title, url=url, provider=self.issuer, extra=annotation))
            else:
                self.note("message.annotation", annotation)
        for detail in message.get("reasoning_details") or ():
            self._detail(detail)
        if message.get("extra_content"):
            self._signed["extra_content"] = message["extra_content"]
        return self.note_unknown("message.", message, _MESSAGE)

    def _think(self, name: str, holder: JsonObject) -> None:
        if (text := holder.get(name)) and not self.is_open("reasoning"):
            self.open("reasoning", Reasoning(provider=self.issuer, extra={"field": name}))
        self.write("reasoning", text)

    def _typed_part(self, part: JsonObject) -> None:
        if part.get("type") == "text":
            self.write("text", part.get("text"), _TEXT)
        elif part.get("type") == "thinking":
            thought = part.get("thinking")
            if isinstance(thought, list):
                thought = "".join([piece.get("text") or "" for piece in thought])
            self._think("thinking", {"thinking": thought})
        else:
            self.note("message.content", part)

    def _detail(self, detail: JsonObject) -> None:
        """Join the fragments of OpenRouter's signed reasoning into the entries they came from."""
        name = _PROSE.get(detail.get("type", ""))
        text = (name and self.text(detail.get(name))) or ""
        last, pieces = self._details[-1] if self._details else ({}, [])
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if name and same and not last.get("signature"):
            last |= {key: value for key, value in detail.items() if value}
            pieces.append(text)
        else:
            self._details.append((dict(detail), [text]))

    def _fragment(self, fragment: JsonObject, whole: bool) -> None:
        if fragment.get("type") not in (None, "", "function") and not fragment.get("function"):
            return self.note("message.tool_call", fragment)
        function = fragment.get("function") or {}
        id, name = fragment.get("id"), self.text(function.get("name")) or ""
        text = function.get("arguments")
        text = text or "" if text is None or isinstance(text, str) else dump_exact_json(text)
        call = None if whole else self._continued(fragment.get("index"), id, name, text)
        if call is None:
            self._calls.append(call := _Call(self.reserve()))
        self._by_index[fragment.get("index")] = call
        if id and not call.id:
            call.id, self._by_id[id] = id, call
        if not self.is_open(call) and name != call.name:
            call.name += name
        if fragment.get("extra_content"):  # Gemini's signature
            call.extra = {"extra_content": fragment["extra_content"]}
        return self._arguments(call, text) if text.strip() or call.pieces else None

    def _arguments(self, call: _Call, text: str) -> None:
        if call.pieces == ["{}"] and text.startswith("{") and not self.is_open(call):
            call.pieces.clear()  # it only stood in for what was to come
        if not text or call.repeats(text):
            return
        call.pieces.append(text)
        if self.is_open(call):
            self.write(call, text)
        elif call.name and call.pieces != ["{}"]:
            self._open_call(call)

    def _continued(self, index: object, id: object, name: str, text: str) -> _Call | None:
        """Find the call that a fragment belongs to. Servers reuse and omit both index and id."""
        call = self._by_index.get(index)
        if call is None:
            return self._calls[-1] if self._calls and index is None and not (id or name) else None
        if id and call.id and id != call.id:
            return self._by_id.get(id) or (call if text and not name else None)
        if not (name and (text.strip() or name != call.name)) or (held := call.whole()) is None:
            return call
        again = id and id == call.id and name == call.name and (not held or call.repeats(text))
        return call if again else None

    def _open_call(self, call: _Call) -> None:
        if not self.is_open(call):
            self.open(call, self.call(call.id, call.name, provider=self.issuer), call.place)
            self.write(call, "".join(call.pieces))
