"""Chat completions, as chunks or whole, into events."""

from dataclasses import dataclass, field
from typing import Any

from runweave.core import JsonObject, dump_json
from runweave.model import Citation, ProtocolError, Reasoning, Refusal, Text, ToolCall

from .._transport import Decoder, count, openai_usage, raw_arguments_of, vendor_error

_CHUNK = frozenset(
    {"id", "object", "created", "model", "choices", "usage", "error"}
    | {"obfuscation", "system_fingerprint", "service_tier"}
)
_CHOICE = frozenset({"index", "delta", "message", "finish_reason"})
_PLAIN = frozenset({"role", "content"})
_MESSAGE = _PLAIN | {"reasoning_content", "reasoning", "refusal", "tool_calls", "annotations"}
_MESSAGE |= {"reasoning_details", "extra_content", "thought_signature"}
_REASONS = {"function_call": "tool_calls", "model_length": "length", "sensitive": "content_filter"}
_TEXT, _REFUSAL = Text(), Refusal()


@dataclass(eq=False, slots=True)
class _Call:
    """A call being put together. Its block opens with the first arguments, once it has a name."""

    place: int
    id: object = None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: JsonObject | None = None

    @property
    def whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        text = "".join(self.pieces).strip()
        return raw_arguments_of(ToolCall("", "", text)) == text


class ChatDecoder(Decoder):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._finish: object = None
        self._answered = False
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._signed: JsonObject = {}
        """Fields of the message that mean nothing here, but must go back with it."""

    def on_event(self, data: JsonObject) -> None:
        if not self.started:
            self.identify(data.get("id"), data.get("model"))
            if data.get("object") == "error":
                raise vendor_error(data)
        self.note_unknown("", data, _CHUNK)
        for position, choice in enumerate(data.get("choices") or ()):
            if position or choice.get("index"):
                raise ProtocolError("The reply has several choices. Ask the server for one.")
            self._answered = True
            if not choice.keys() <= _CHOICE:
                if choice.get("error"):
                    raise vendor_error(choice)
                self.note_unknown("choice.", choice, _CHOICE)
            if delta := choice.get("delta"):
                self._message(delta, whole=False)
            elif choice.get("message") and not self.started:
                self._message(choice["message"], whole=True)
            self._finish = choice.get("finish_reason") or self._finish
        if usage := data.get("usage"):
            self.report(counted := openai_usage(usage, "prompt", "completion"))
            if 0 < (counted.total_tokens or 0) < (count(usage, "total_tokens") or 0):
                self.warn("usage.incomplete", "The provider's total is more than input and output.")

    def on_whole(self, data: Any) -> None:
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
        details = self._signed.setdefault("reasoning_details", [])
        name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            detail.get("type", "")
        )
        last = details[-1] if details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if name and same and not last.get("signature"):
            text = (last.get(name) or "") + (detail.get(name) or "")
            last |= {key: value for key, value in detail.items() if value} | {name: text}
        else:
            details.append(dict(detail))

    def _fragment(self, fragment: JsonObject, whole: bool) -> None:
        if fragment.get("type") not in (None, "", "function") and not fragment.get("function"):
            return self.note("message.tool_call", fragment)
        function = fragment.get("function") or {}
        id, name = fragment.get("id"), self.text(function.get("name")) or ""
        text = function.get("arguments")
        text = text or "" if text is None or isinstance(text, str) else dump_json(text)
        call = None if whole else self._continued(fragment.get("index"), id, name, text)
        if call is None:
            self._calls.append(call := _Call(self.reserve()))
        self._by_index[fragment.get("index")] = call
        call.id = call.id or id
        if not self.is_open(call) and name != call.name:
            call.name += name
        if fragment.get("extra_content"):  # Gemini's signature
            call.extra = {"extra_content": fragment["extra_content"]}
        if text:
            call.pieces.append(text)
        if self.is_open(call):
            self.write(call, text)
        elif call.name and call.pieces:
            self._open_call(call)
        return None

    def _continued(self, index: object, id: object, name: str, text: str) -> _Call | None:
        """Find the call that a fragment belongs to. Servers reuse and omit both index and id."""
        call = self._by_index.get(index)
        if call is None:
            return self._calls[-1] if self._calls and index is None and not (id or name) else None
        if id and call.id and id != call.id:
            earlier = next((other for other in self._calls if other.id == id), None)
            return earlier or (call if text and not name else None)
        another = name and (text.strip() or name != call.name) and call.whole
        return None if another else call

    def _open_call(self, call: _Call) -> None:
        if not self.is_open(call):
            self.open(call, self.call(call.id, call.name, provider=self.issuer), call.place)
            self.write(call, "".join(call.pieces))
