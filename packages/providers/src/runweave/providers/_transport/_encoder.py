"""The part of encoding that is the same for every vendor. It does no I/O."""

from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, ClassVar, NoReturn

from runweave.core import JsonObject
from runweave.model import (
    Citation,
    InvalidRequest,
    MalformedToolArguments,
    Media,
    Message,
    ModelInfo,
    ModelWarning,
    Opaque,
    OutputSchema,
    Part,
    Reasoning,
    Refusal,
    Request,
    ResourceLink,
    Text,
    ToolCall,
    ToolResult,
    UnsupportedFeature,
    require_feature,
)

from ._schema import Dialect, strict_schema

_PLACES: dict[type, tuple[str, ...]] = {
    ToolCall: ("assistant",),
    Reasoning: ("assistant",),
    ToolResult: ("tool", "user"),
}
_EXTENDABLE = frozenset({"tools"})


def arguments_of(call: ToolCall) -> JsonObject:
    """Return a call's arguments for the history, where JSON that was cut off would be rejected."""
    try:
        return call.arguments
    except MalformedToolArguments:
        return {}


def raw_arguments_of(call: ToolCall) -> str:
    return call.raw_arguments if arguments_of(call) else "{}"


def prose(part: Part) -> str | None:
    """Return the text of a part that can be sent as text."""
    if isinstance(part, Text | Refusal):
        return part.text
    if isinstance(part, ResourceLink):
        link = f"[{part.name or part.uri}]({part.uri})"
        return f"{link}: {part.description}" if part.description else link
    return None


def result_text(result: ToolResult, *, flag: bool = True) -> str:
    """Return a result's text. `flag` marks an error in it, for protocols with no other way."""
    text = "\n".join([said for part in result.content if (said := prose(part))])
    unmarked = flag and result.is_error and not text.lower().startswith("error")
    return f"Error: {text}" if unmarked else text


def data_url(media: Media) -> str | None:
    return media.url if media.data is None else f"data:{media.media_type};base64,{media.data}"


class Encoder:
    """Builds the body of one request, gathering warnings on the way."""

    owned: ClassVar[Set[str]] = frozenset()
    """The fields that options may never set."""

    def __init__(self, request: Request, info: ModelInfo, issuer: str, vendor: str) -> None:
        self.request = request
        self.info = info
        self.issuer = issuer
        self.warnings: list[ModelWarning] = []
        self._names = {issuer, info.provider, vendor}

    def sendable_messages(self) -> Iterator[tuple[str, list[Part]]]:
        """Return each message's role and what this provider may be sent of it, if anything.

        Results come first in their message, as every vendor wants.
        """
        for message in self.request.messages:
            if not isinstance(message, Message):
                raise InvalidRequest("A request's messages must each be a Message.")
            if parts := self._admit(message.content, message.role):
                if message.role == "assistant" or len(parts) == 1:
                    yield message.role, parts
                else:
                    yield message.role, sorted(parts, key=lambda p: type(p) is not ToolResult)

    def _admit(self, content: Sequence[Part], role: str) -> list[Part]:
        parts = []
        for part in content:
            if role not in _PLACES.get(type(part), (role,)):
                raise self.unfit(part, f"in a {role} message")
            if isinstance(part, Reasoning | Citation) and not self.issued(part):
                kind = type(part).__name__.lower()
                self.warn(f"{kind}.dropped", f"Another provider's {kind} was not sent.")
                continue
            if isinstance(part, Text | Refusal | ToolCall) and not self.issued(part):
                if part.signature:
                    self.warn("signature.dropped", "Another provider's signature was not sent.")
                if part.provider or part.signature or part.extra:
                    part = replace(part, provider=None, signature=None, extra=None)
            elif isinstance(part, ToolResult):
                part = replace(part, content=tuple(self._admit(part.content, "result")))
            elif isinstance(part, Media) and part.artifact is not None:
                raise self.unfit(part, "that is an artifact's id", "Resolve it to data or a URL.")
            elif isinstance(part, Opaque | Media) and self._belongs_elsewhere(part):
                raise self.unfit(part, f"that belongs to {part.provider}")
            parts.append(part)
        return parts

    def _belongs_elsewhere(self, part: Opaque | Media) -> bool:
        bound = isinstance(part, Opaque) or part.file_id is not None
        return bound and part.provider is not None and part.provider not in self._names

    def issued(self, part: Text | Reasoning | Refusal | ToolCall | Citation) -> bool:
        return part.provider == self.issuer

    def unfit(self, part: Part | Media, why: str, advice: str = "") -> InvalidRequest:
        return InvalidRequest(
            f"{self.info} cannot be sent a part of type {type(part).__name__} {why}. "
            + (advice or "Leave it out, or use another model.")
        )

    def plain_text(self, document: Media) -> str | None:
        """Return the text of an inline document whose type is `text/*` or JSON."""
        kind = document.media_type or ""
        if document.data is None or not kind.startswith(("text/", "application/json")):
            return None
        try:
            return b64decode(document.data).decode("utf-8-sig")
        except ValueError:
            raise self.unfit(document, "that is not base64 of UTF-8", "Convert it.") from None

    def warn(self, code: str, message: str) -> None:
        if (warning := ModelWarning(code, message)) not in self.warnings:
            self.warnings.append(warning)

    def ignore(self, field: str) -> None:
        self.warn("field.ignored", f"{self.info} has no setting for {field}, which was ignored.")

    def emulate(self, feature: str, why: str) -> None:
        """Warn that a feature is emulated for this request, or refuse if its policy says so."""
        if self.request.policy == "strict":
            raise UnsupportedFeature(
                f"The feature {feature} is only emulated for {self.info} here: {why}. Change "
                "that, or pass policy='allow_emulation' to try anyway.",
                metadata={"model.feature": feature},
            )
        self.warnings += require_feature(feature, "emulated", self.request.policy, str(self.info))

    def strict_output(self, output: OutputSchema, dialect: Dialect) -> JsonObject | None:
        """Return an output schema in the vendor's strict form, or None if it must be emulated."""
        strict = strict_schema(output.schema, dialect)
        if strict.obstacle:
            self.emulate("structured_output", f"the schema cannot be strict, as {strict.obstacle}")
            return None
        if strict.described:
            rules = ", ".join(sorted(strict.described))
            self.warn("schema.described", f"{self.info} is told of, but not held to: {rules}.")
        return strict.schema

    def settings(self, **fields: str) -> JsonObject:
        """Return the request's settings that are set, each under the vendor's name for it."""
        values = {name: getattr(self.request, field) for field, name in fields.items()}
        return {
            name: list(value) if isinstance(value, Sequence) else value
            for name, value in values.items()
            if value is not None and (not isinstance(value, Sequence) or value)
        }

    def with_options(self, body: JsonObject, layers: Sequence[Mapping[str, Any]]) -> JsonObject:
        """Add options to a body. A later layer overrides an earlier one, but none the body."""
        options: JsonObject = {}
        for layer in layers:
            options = _overlay(options, layer)
        for name in self.owned & options.keys():
            self._taken(name)
        return self._extend(body, options, "")

    def _extend(self, body: JsonObject, options: Mapping[str, Any], path: str) -> JsonObject:
        body = dict(body)
        for name, value in options.items():
            if name not in body:
                body[name] = value
            elif isinstance(body[name], dict) and isinstance(value, Mapping):
                body[name] = self._extend(body[name], value, f"{path}{name}.")
            elif path + name in _EXTENDABLE and isinstance(value, list):
                body[name] = body[name] + value
            else:
                self._taken(path + name)
        return body

    def _taken(self, name: str) -> NoReturn:
        raise InvalidRequest(
            f"The option {name!r} is one that {self.info} sets itself. Use the request's own "
            "field, or the setting of connect, instead."
        )


def _overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> JsonObject:
    merged = dict(below)
    for name, value in above.items():
        both = isinstance(value, Mapping) and isinstance(below.get(name), Mapping)
        merged[name] = _overlay(below[name], value) if both else value
    return merged
