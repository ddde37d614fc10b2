"""What a model is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Any, Literal, Self, get_args

from runweave.core import JsonObject
from runweave.core.extend import frozen

from ._codec import MALFORMED, changed_fields, malformed, require_version
from ._errors import InvalidRequest
from ._messages import Message

_SEQUENCES = (list, tuple, Sequence)  # the first two spare an abstract class's slow check

FeaturePolicy = Literal["strict", "allow_emulation", "best_effort"]
"""Which features will do: native ones only, emulated ones too, or unknown ones as well."""

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How much a model thinks before it answers, least first."""

OutputMode = Literal["native", "tool", "prompt"]
"""How JSON output is asked for: in the vendor's own field, as a tool's arguments, or in words."""

_EFFORTS, _MODES = (None, *get_args(ReasoningEffort)), (None, *get_args(OutputMode))


@frozen
class ToolSpec:
    """A tool as a model sees it. `parameters` is the JSON Schema of its arguments."""

    name: str
    description: str = ""
    parameters: JsonObject = field(default_factory=lambda: {"type": "object", "properties": {}})


@frozen
class NamedTool:
    """The tool choice that makes the model call this tool."""

    name: str


@frozen
class OutputSchema:
    """The output format that makes the model answer in JSON of this schema."""

    schema: JsonObject
    name: str = "output"


@frozen
class Request:
    """A request to a model. Building it costs the same however long the conversation is.

    `messages` is not copied: once the call has ended, its owner may append to it but not otherwise
    change it. `options` maps a provider's name to further fields for that provider alone. `policy`
    says whether features that are emulated, or not known to work, will do. `reasoning` and
    `output_mode` are by default the model's own.
    """

    messages: Sequence[Message]
    _: KW_ONLY
    tools: Sequence[ToolSpec] = ()
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    parallel_tools: bool | None = None
    output: Literal["text", "json"] | OutputSchema = "text"
    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    seed: int | None = None
    stop: Sequence[str] = ()
    options: Mapping[str, JsonObject] | None = None
    policy: FeaturePolicy = "strict"
    reasoning: ReasoningEffort | None = None
    output_mode: OutputMode | None = None

    def __post_init__(self) -> None:
        if problem := self._content_problem() or self._setting_problem():
            raise InvalidRequest(problem)

    def _content_problem(self) -> str | None:
        if not isinstance(self.messages, _SEQUENCES) or not self.messages:
            return "A request needs a list of at least one message."
        if not isinstance(self.messages[-1], Message):
            return "A request's messages must each be a Message, such as Message.user('Hello')."
        if self.tools and not isinstance(self.tools[0], ToolSpec):
            return "A request's tools must each be a ToolSpec."
        if isinstance(choice := self.tool_choice, NamedTool):
            if all(tool.name != choice.name for tool in self.tools):
                return f"tool_choice names {choice.name!r}, which is not among the tools."
        elif choice not in ("auto", "none", "required"):
            return "tool_choice is 'auto', 'none', 'required' or NamedTool(name)."
        elif choice == "required" and not self.tools:
            return "tool_choice='required' needs at least one tool."
        if self.output not in ("text", "json") and not isinstance(self.output, OutputSchema):
            return "output is 'text', 'json' or a schema, such as OutputType(MyType).schema."
        return None

    def _setting_problem(self) -> str | None:
        if self.temperature is not None and not _within(self.temperature, 1e9):
            return "temperature must be a number, zero or more."
        if self.top_p is not None and not _within(self.top_p, 1):
            return "top_p must be a number from 0 to 1."
        if (limit := self.max_output_tokens) is not None and (type(limit) is not int or limit < 1):
            return "max_output_tokens must be a whole number, 1 or more."
        if isinstance(self.stop, str):
            return "stop is a list of strings. Put the one string in a list."
        if self.policy not in ("strict", "allow_emulation", "best_effort"):
            return "policy is 'strict', 'allow_emulation' or 'best_effort'."
        if self.reasoning not in _EFFORTS:
            return f"reasoning is one of {', '.join(map(repr, _EFFORTS[1:]))}."
        if self.output_mode not in _MODES:
            return "output_mode is 'native', 'tool' or 'prompt'."
        if self.options is not None and not (
            isinstance(self.options, Mapping)
            and all(isinstance(fields, Mapping) for fields in self.options.values())
        ):
            return "options maps each provider to an object, as in {'openai': {'store': False}}."
        return None

    def to_json(self) -> JsonObject:
        """Return the stored form, which every later version reads."""
        data = changed_fields(self)
        data["messages"] = [message.to_json() for message in self.messages]
        if "tools" in data:
            data["tools"] = [changed_fields(tool) for tool in self.tools]
        if "stop" in data:
            data["stop"] = list(self.stop)
        if self.options is not None:
            data["options"] = dict(self.options)
        for name in ("tool_choice", "output"):
            if not isinstance(data.get(name, ""), str):
                data[name] = changed_fields(data[name])
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Read the output of `to_json`, or raise `InvalidPayload`."""
        try:
            require_version(data, "request")
            given = {name: value for name, value in data.items() if name != "v"}
            given["messages"] = [Message.from_json(message) for message in data["messages"]]
            if "tools" in data:
                given["tools"] = [ToolSpec(**tool) for tool in data["tools"]]
            for name, kind in (("tool_choice", NamedTool), ("output", OutputSchema)):
                if isinstance(data.get(name), dict):
                    given[name] = kind(**data[name])
            return cls(**given)
        except MALFORMED:
            raise malformed("request") from None


def _within(number: object, most: float) -> bool:
    return isinstance(number, int | float) and 0 <= number <= most
