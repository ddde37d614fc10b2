"""The part of decoding that is the same for every vendor. It does no I/O.

Any bytes give events in a valid order, or a `ModelError`. Nothing is given out before the first
content, so that a router can still fall back when an error comes first.
"""

from collections.abc import Callable, Hashable, Iterable, Set
from decimal import Decimal
from typing import Any, ClassVar

from runweave.core import JsonObject, RunweaveError, digest
from runweave.model import (
    ArgumentsDelta,
    BlockEnded,
    BlockStarted,
    ModelError,
    ModelEvent,
    ModelInfo,
    ModelWarning,
    Part,
    PartAdded,
    ProtocolError,
    ProviderEvent,
    Reasoning,
    ReasoningDelta,
    Refusal,
    RefusalDelta,
    StreamCompleted,
    StreamStarted,
    Text,
    TextDelta,
    TokenUsage,
    ToolCall,
)

from ._failures import vendor_error
from ._framing import Framing, Parser, parse

Seed = Text | Reasoning | Refusal | ToolCall
_Delta = type[TextDelta | ReasoningDelta | RefusalDelta | ArgumentsDelta]

_DELTAS: dict[type, _Delta] = {
    Text: TextDelta,
    Reasoning: ReasoningDelta,
    Refusal: RefusalDelta,
    ToolCall: ArgumentsDelta,
}
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
_END = b"", b""
_MOST_TOKENS = 10**12
_MOST_HELD_BACK = 10_000


def count(fields: JsonObject | None, *names: str) -> int | None:
    """Return the first of these token counts that is reported."""
    for name in names:
        value = fields.get(name) if fields else None
        if isinstance(value, int | float) and type(value) is not bool and 0 <= value < _MOST_TOKENS:
            return int(value)
    return None


def dollars(value: object) -> Decimal | None:
    """Return a reported cost exactly as it was written."""
    amount = Decimal(str(value)) if type(value) in (int, float) else None
    return amount if amount is not None and amount.is_finite() and amount >= 0 else None


def _is_whole(payload: bytes) -> bool:
    try:
        return payload == b"[DONE]" or isinstance(parse(payload), dict | list)
    except ProtocolError:
        return False


class Decoder:
    """Turns one reply into events. A subclass reads the vendor's JSON and calls these methods."""

    ndjson: ClassVar[bool] = False

    def __init__(
        self,
        info: ModelInfo,
        issuer: str,
        invocation_id: str,
        limit: int,
        scrub: Callable[[Any], Any],
    ) -> None:
        self.issuer = issuer
        """What signed parts are tagged with."""
        self.metadata: JsonObject = {}
        self.events: list[ModelEvent] = []
        self.usage: TokenUsage | None = None
        self.started = False
        self.completed = False
        self._info = info
        self._invocation_id = invocation_id
        self._framing = self.framing(limit)
        self._parse = Parser().parse
        self._scrub = scrub
        self._blocks: dict[Hashable, tuple[int, _Delta]] = {}
        self._indexes = 0
        self._call_ids: set[str] = set()
        self._noted: dict[str, object] = {}

    def framing(self, limit: int) -> Framing:
        """Return what splits this protocol's bytes into payloads."""
        return Framing(ndjson=self.ndjson, limit=limit)

    def on_event(self, data: JsonObject) -> None:
        """Read one event of a stream."""
        raise NotImplementedError

    def on_whole(self, data: Any) -> None:
        """Read a reply that was not streamed."""
        self.on_event(data)

    def on_done(self) -> None:
        """Read the event `[DONE]`."""

    def on_end(self) -> None:
        """Complete now that the body has ended, if the end marker came earlier."""

    def feed(self, chunk: bytes) -> list[ModelEvent]:
        """Return the events that these bytes complete. After an error, `take` has the good ones."""
        if not self.completed:
            self._read(self._framing.feed(chunk))
        return self.take()

    def close(self, broken: RunweaveError | None = None) -> list[ModelEvent]:
        """Return the last events, or raise (`broken`, if given) unless the reply was whole."""
        if not self.completed:
            left = list(self._framing.close())
            if broken or self._framing.format != "json":  # then what does not parse was cut off
                left = [(name, payload) for name, payload in left if _is_whole(payload)]
            self._read([*left, _END])
        if not self.completed:
            raise broken or ProtocolError(
                "The reply ended before its end marker. Call again; if it always does, check that "
                "base_url points at this provider's API."
            )
        return self.take()

    def take(self) -> list[ModelEvent]:
        """Return the events that are ready."""
        if not self.started:
            return []
        events, self.events = self.events, []
        return events

    def _read(self, payloads: Iterable[tuple[bytes, bytes]]) -> None:
        try:
            for name, payload in payloads:
                if not payload:
                    self.on_end()
                elif payload == b"[DONE]":
                    self.on_done()
                else:
                    self._dispatch(name, payload)
                if self.completed:
                    return
        except ModelError:
            raise
        except _MISSHAPEN:
            raise ProtocolError(
                "The reply is JSON, but not of the shape that this provider's API gives. Check "
                "base_url and the provider's name."
            ) from None

    def _dispatch(self, name: bytes, payload: bytes) -> None:
        if name and not payload.startswith(b"{"):  # a named event may hold anything
            text = payload.decode()
            if name == b"error":
                raise vendor_error(text)
            return self.note(name.decode(), text)
        data = self._parse(payload)
        if name == b"error" or (type(data) is dict and data.get("error")):
            raise vendor_error(data)
        return self.on_whole(data) if self._framing.format == "json" else self.on_event(data)

    def reserve(self) -> int:
        """Reserve and return the next index in the content."""
        self._indexes += 1
        return self._indexes - 1

    def is_open(self, key: Hashable) -> bool:
        return key in self._blocks

    def open(self, key: Hashable, seed: Seed, index: int | None = None) -> None:
        """Start a block, ending any other that had this key."""
        self.end(key)
        self._start()
        index = self.reserve() if index is None else index
        self._blocks[key] = index, _DELTAS[type(seed)]
        self.events.append(BlockStarted(index, seed))

    def write(self, key: Hashable, text: object, seed: Seed | None = None) -> None:
        """Add any text to a block, first opening it as `seed` if need be."""
        if not text:
            return
        if type(text) is not str:
            raise TypeError
        if seed is not None and key not in self._blocks:
            self.open(key, seed)
        index, delta = self._blocks[key]
        self.events.append(delta(index, text))

    def end(self, key: Hashable, signature: object = None, extra: JsonObject | None = None) -> None:
        """End a block, if it is open."""
        if block := self._blocks.pop(key, None):
            self.events.append(BlockEnded(block[0], signature=self.text(signature), extra=extra))

    def add(self, part: Part, index: int | None = None) -> None:
        """Add a part that came whole."""
        self._start()
        self.events.append(PartAdded(self.reserve() if index is None else index, part))

    def call(self, id: object, name: object, **tags: Any) -> ToolCall:
        """Make an empty tool call, with a fresh id if the vendor's is missing or taken."""
        if not name or type(name) is not str:
            raise TypeError
        if not id or type(id) is not str or id in self._call_ids:
            id = "call_" + digest([self._invocation_id, len(self._call_ids)])[:24]
        self._call_ids.add(id)
        return ToolCall(id, name, **tags)

    @staticmethod
    def text(value: object) -> str | None:
        """Check a string that may be missing."""
        if value and type(value) is not str:
            raise TypeError
        return str(value) if value else None

    def report(self, usage: TokenUsage) -> None:
        """Give out a snapshot of the usage, if it says anything new."""
        if usage != (self.usage or TokenUsage()) or (self.usage and usage.raw != self.usage.raw):
            self.usage = usage
            self.events.append(usage)

    def identify(self, response_id: object, model: object) -> None:
        """Keep the vendor's names for this response and for the model that gave it."""
        for key, value in ("provider.response_id", response_id), ("provider.model", model):
            if value and type(value) is str:
                self.metadata[key] = self._scrub(value)

    def warn(self, code: str, message: str) -> None:
        self.events.append(ModelWarning(code, message))

    def note(self, name: str, data: object) -> None:
        """Emit a vendor-specific event."""
        self.events.append(ProviderEvent(self._info.provider, self._scrub(name), self._scrub(data)))
        if len(self.events) > _MOST_HELD_BACK:
            self._start()

    def note_unknown(self, prefix: str, fields: JsonObject, known: Set[str]) -> None:
        """Pass on fields that are not known, each once unless its value changes."""
        if fields.keys() <= known:
            return
        for field, value in fields.items():
            if value and field not in known and self._noted.get(prefix + field) != value:
                self._noted[prefix + field] = value
                self.note(prefix + field, value)

    def complete(self, word: object, reasons: dict[str, str]) -> None:
        """End the stream. The vendor's `word` is kept as the reason unless `reasons` has it."""
        self._start()
        for key in list(self._blocks):
            self.end(key)
        if said := self.text(word):
            self.metadata["provider.finish_reason"] = said
            reason = reasons.get(said, said)
        else:
            self.warn("finish_reason.missing", "The provider did not say why the reply ended.")
            reason = "unknown"
        if reason == "stop" and self._call_ids:
            reason = "tool_calls"
        self.events.append(StreamCompleted(reason, dict(self.metadata)))
        self.completed = True

    def _start(self) -> None:
        if not self.started:
            self.started = True
            first = StreamStarted(self._info.provider, self._info.name, dict(self.metadata))
            self.events.insert(0, first)
