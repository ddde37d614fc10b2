"""Messages, and the responses that become them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from decimal import Decimal
from typing import Any, Literal, Self

from runweave.core import JsonObject, money
from runweave.core.extend import frozen

from ._codec import (
    MALFORMED,
    changed_fields,
    malformed,
    parts_to_json,
    stored_content,
)
from ._errors import InvalidRequest
from ._parts import Part, Reasoning, Refusal, ToolCall, ToolResult, as_parts, join_text

Role = Literal["system", "user", "assistant", "tool"]
"""Who a message is from."""
_ROLES = frozenset({"system", "user", "assistant", "tool"})


class _Content:
    __slots__ = ()
    content: tuple[Part, ...]

    @property
    def text(self) -> str:
        """The text parts, joined. Reasoning and refusals are not text."""
        return join_text(self.content)

    @property
    def reasoning(self) -> str:
        """The readable reasoning, joined."""
        return "".join([p.text for p in self.content if type(p) is Reasoning and not p.redacted])

    @property
    def refusal(self) -> str | None:
        """What the model said in refusing, or None if it did not refuse."""
        said = [part.text for part in self.content if type(part) is Refusal]
        return "".join(said) if said else None

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls, in order."""
        return [part for part in self.content if type(part) is ToolCall]


@frozen
class Message(_Content):
    """One message of a conversation: a role and one or more parts."""

    role: Role
    content: tuple[Part, ...]

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise InvalidRequest("A message's role is system, user, assistant or tool.")
        if type(self.content) is not tuple or not self.content:
            raise InvalidRequest(
                "A message needs a tuple of one or more parts. Try Message.user('Hello')."
            )

    @classmethod
    def system(cls, *content: str | Part) -> Self:
        """Make a system message."""
        return cls("system", as_parts(content))

    @classmethod
    def user(cls, *content: str | Part) -> Self:
        """Make a user message."""
        return cls("user", as_parts(content))

    @classmethod
    def assistant(cls, *content: str | Part) -> Self:
        """Make an assistant message."""
        return cls("assistant", as_parts(content))

    @classmethod
    def tool(cls, *results: ToolResult) -> Self:
        """Make a message of tool results."""
        return cls("tool", as_parts(results))

    def to_json(self) -> JsonObject:
        """Return the stored form, which every later version reads."""
        return {"role": self.role, "content": parts_to_json(self.content)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Read the output of `to_json`, or raise `InvalidPayload`."""
        try:
            content = stored_content(data, "message")
            return cls(data["role"], content)
        except MALFORMED:
            raise malformed("message") from None


@frozen
class VendorUsage:
    """A usage object as a vendor wrote it, from which a published price reads all that is billed.

    `model` is set for a part of the work that another model did.
    """

    protocol: Literal["anthropic", "bedrock", "chat", "gemini", "responses"]
    counts: JsonObject
    _: KW_ONLY
    model: str | None = None
    service_tier: str | None = None


@frozen
class TokenUsage:
    """What one call used. None means that it was not reported, which is not zero.

    Tokens read from or written to a cache are within the input, and reasoning is within the output.
    `cost` is in US dollars. In a stream, each usage replaces the one before.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    _: KW_ONLY
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: Decimal | None = None
    raw: tuple[VendorUsage, ...] = field(default=(), compare=False, repr=False)
    """What the counts were read from. It serves to work out the cost, and is not stored."""

    @property
    def total_tokens(self) -> int | None:
        """Input plus output, or None unless both are known."""
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens

    def to_json(self) -> JsonObject:
        """Return the known amounts, with cost as decimal text."""
        data: JsonObject = {}
        if self.input_tokens is not None:
            data["input_tokens"] = self.input_tokens
        if self.output_tokens is not None:
            data["output_tokens"] = self.output_tokens
        if self.cached_tokens is not None:
            data["cached_tokens"] = self.cached_tokens
        if self.cache_write_tokens is not None:
            data["cache_write_tokens"] = self.cache_write_tokens
        if self.reasoning_tokens is not None:
            data["reasoning_tokens"] = self.reasoning_tokens
        if self.cost is not None:
            data["cost"] = format(self.cost, "f")
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Read the output of `to_json`, or raise `InvalidPayload`."""
        try:
            counts = dict(data)
            cost = counts.pop("cost", None)
            for count in counts.values():
                if type(count) is not int:
                    raise TypeError
            return cls(**counts, cost=None if cost is None else money(cost))
        except MALFORMED:
            raise malformed("token usage") from None


UNKNOWN_USAGE = TokenUsage()


@frozen
class ModelWarning:
    """Something was emulated, ignored or left out. `code` is stable, and `message` is not."""

    code: str
    message: str


@frozen
class ProviderEvent:
    """An event that is specific to its `namespace`, which is a vendor or `runweave.router`."""

    namespace: str
    name: str
    data: Any = None


@frozen
class Response(_Content):
    """A model's whole answer. `provider` and `model` name the one that gave it.

    `finish_reason` is `stop`, `length`, `tool_calls`, `content_filter`, `cancelled`, `error`,
    `unknown` or the vendor's own word. `metadata` has keys such as `provider.request_id`.
    """

    content: tuple[Part, ...]
    provider: str = ""
    model: str = ""
    finish_reason: str = "stop"
    usage: TokenUsage = UNKNOWN_USAGE
    warnings: tuple[ModelWarning, ...] = ()
    events: tuple[ProviderEvent, ...] = ()
    metadata: JsonObject = field(default_factory=dict)

    @property
    def message(self) -> Message:
        """The content, intact, as the next message. Raises `InvalidRequest` if there is none."""
        return Message("assistant", self.content)

    def to_json(self) -> JsonObject:
        """Return the stored form, which every later version reads."""
        data: JsonObject = {
            "content": parts_to_json(self.content),
            "provider": self.provider,
            "model": self.model,
        }
        if self.finish_reason != "stop":
            data["finish_reason"] = self.finish_reason
        if usage := self.usage.to_json():
            data["usage"] = usage
        if self.warnings:
            data["warnings"] = [changed_fields(warning) for warning in self.warnings]
        if self.events:
            data["events"] = [changed_fields(event) for event in self.events]
        if self.metadata:
            data["metadata"] = self.metadata
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Read the output of `to_json`, or raise `InvalidPayload`."""
        try:
            return cls(
                stored_content(data),
                data["provider"],
                data["model"],
                data.get("finish_reason", "stop"),
                TokenUsage.from_json(data["usage"]) if "usage" in data else UNKNOWN_USAGE,
                tuple([ModelWarning(**w) for w in data["warnings"]]) if "warnings" in data else (),
                tuple([ProviderEvent(**e) for e in data["events"]]) if "events" in data else (),
                dict(data.get("metadata", ())),
            )
        except MALFORMED:
            raise malformed("response") from None
