"""Asks for JSON output natively, through a tool or in the prompt. The reply is text either way.

A call of the output tool is passed on as the text of its arguments. If the vendor signed the reply,
the text remembers the call, and becomes it again when it is sent back.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from runweave.core import JsonObject
from runweave.core.extend import dump_json
from runweave.model import (
    ArgumentsDelta,
    BlockEnded,
    BlockStarted,
    Message,
    ModelEvent,
    OutputMode,
    OutputSchema,
    Part,
    ProviderEvent,
    Reasoning,
    Request,
    StreamCompleted,
    Text,
    TextDelta,
    ToolCall,
    ToolResult,
    ToolSpec,
)

from ._quirks import Quirks

_TOOL = "final_answer"
_CALL = "runweave.call"
_ONLY_JSON = "one JSON value and nothing else, not even a code fence."


@dataclass(frozen=True, slots=True)
class Asked:
    """A request as it will be encoded. `tool` names the output tool, if it has one."""

    request: Request
    mode: OutputMode | None = None
    tool: str | None = None


def json_wish(output: OutputSchema | str, *, tools: bool = False) -> str:
    """Return the words that ask for JSON output."""
    start = "Use the tools as you need. Then answer with" if tools else "Answer with"
    if not isinstance(output, OutputSchema):
        return f"{start} {_ONLY_JSON}"
    return f"{start} {_ONLY_JSON} It must fit this JSON Schema: {dump_json(output.schema)}"


def ask_for_output(request: Request, quirks: Quirks, issuer: str, *, can_force: bool) -> Asked:
    """Rewrite a request for the way in which its output will be asked for."""
    output = request.output
    if output != "text" and request.tool_choice == "none" and not quirks.reads_schema:
        request = replace(request, tools=(), tool_choice="auto")  # so that the grammar may bind
    mode = None if output == "text" else _mode(request, quirks, can_force)
    if mode == "tool" and isinstance(output, OutputSchema):
        return _through_tool(request, output, issuer, force=can_force and quirks.force_answer)
    request = _with_calls_restored(request, None)
    if mode == "native" and (output == "json" or not quirks.reads_schema):
        request = _instructed(request, json_wish(output))  # OpenAI's JSON mode demands the word
    if mode == "prompt":
        wish = json_wish(output, tools=bool(request.tools) and request.tool_choice != "none")
        as_json = quirks.json_mode and not request.tools
        request = replace(_instructed(request, wish), output="json" if as_json else "text")
    return Asked(request, mode)


def _mode(request: Request, quirks: Quirks, can_force: bool) -> OutputMode:
    output, mode = request.output, request.output_mode
    if mode is None:
        if quirks.schema_output == "always" or (
            quirks.schema_output == "without_tools" and not request.tools
        ):
            return "native"
        # Offered an output tool, a small model calls it at once, with figures that it made up.
        mode = "tool" if can_force and quirks.force_answer else "prompt"
    arguments = isinstance(output, OutputSchema) and output.schema.get("type") == "object"
    # Under any other choice the output tool could not be called, or would stand in for a real one.
    return (
        "prompt" if mode == "tool" and not (arguments and request.tool_choice == "auto") else mode
    )


def _through_tool(request: Request, output: OutputSchema, issuer: str, *, force: bool) -> Asked:
    name = _TOOL
    while any(tool.name == name for tool in request.tools):
        name += "_"
    tool = ToolSpec(name, "Give your final answer. This ends your turn.", output.schema)
    first = "Use the other tools as you need. Then give" if request.tools else "Give"
    request = _with_calls_restored(request, issuer)
    request = _instructed(request, f"{first} your final answer by calling {name}.")
    tools = [*request.tools, tool]
    request = replace(request, tools=tools, output="text")
    return Asked(replace(request, tool_choice="required") if force else request, "tool", name)


def _instructed(request: Request, words: str) -> Request:
    messages = request.messages
    head = list(takewhile(lambda message: getattr(message, "role", "") == "system", messages))
    return replace(request, messages=[*head, Message.system(words), *messages[len(head) :]])


def _was_call(part: Part) -> bool:
    return type(part) is Text and part.extra is not None and _CALL in part.extra


def _with_calls_restored(request: Request, issuer: str | None) -> Request:
    """Turn `issuer`'s signed answers back into calls with results, and others into plain text."""
    said = (part for message in request.messages for part in getattr(message, "content", ()))
    if not any(map(_was_call, said)):
        return request
    messages = []
    for message in request.messages:
        parts, results = list(message.content), []
        for at, part in enumerate(parts):
            if isinstance(part, Text) and part.extra and _was_call(part):
                parts[at] = Text(part.text)
                if part.provider == issuer:
                    tags = part.extra[_CALL] | {"provider": issuer, "signature": part.signature}
                    parts[at] = call = ToolCall(raw_arguments=part.text, **tags)
                    results.append(ToolResult.of(call, "Received."))
        messages.append(Message(message.role, tuple(parts)))
        messages += [Message.tool(result) for result in results]
    return replace(request, messages=messages)


class AnswerReader:
    """Rewrites one reply's events, so that the first call of the output tool is its only text.

    Other text is held back until the end, since it would spoil the JSON if that call followed. It
    is then given as it was if there was no such call, and as a provider event if there was.
    """

    def __init__(self, tool: str, issuer: str) -> None:
        self._tool, self._issuer = tool, issuer
        self._answer: tuple[int, ToolCall] | None = None
        self._held: list[ModelEvent] = []
        self._prose: set[int] = set()
        self._repeats: set[int] = set()
        self._thought = self._called = False

    def rewrite(self, events: Iterable[ModelEvent]) -> Sequence[ModelEvent]:
        """Return what to give out for these events, which may be nothing."""
        return [new for event in events for new in self._rewritten(event)]

    def _rewritten(self, event: ModelEvent) -> Iterator[ModelEvent]:
        index, part = getattr(event, "index", None), getattr(event, "part", None)
        self._thought |= isinstance(part, Reasoning)
        if isinstance(event, BlockStarted):
            yield from self._start(event)
        elif isinstance(event, StreamCompleted):
            yield from self._complete(event)
        elif index in self._prose:
            self._held.append(event)
        elif self._answer is not None and index == self._answer[0]:
            if isinstance(event, ArgumentsDelta):
                yield TextDelta(event.index, event.text)
            elif isinstance(event, BlockEnded):
                yield self._end(event, self._answer[1])
        elif index not in self._repeats:
            yield event

    def _start(self, event: BlockStarted) -> Iterator[ModelEvent]:
        part = event.part
        if isinstance(part, Text):
            self._prose.add(event.index)
            self._held.append(event)
        elif not isinstance(part, ToolCall) or part.name != self._tool:
            self._called |= isinstance(part, ToolCall)
            yield event
        elif self._answer is None:
            self._answer = event.index, part
            yield BlockStarted(event.index, Text(provider=self._issuer))
        else:
            self._repeats.add(event.index)

    def _end(self, event: BlockEnded, call: ToolCall) -> BlockEnded:
        extra = event.extra or call.extra
        if not (event.signature or extra or self._thought):
            return event
        kept: JsonObject = {"id": call.id, "name": call.name, "extra": extra}
        return replace(event, extra={_CALL: kept})

    def _complete(self, event: StreamCompleted) -> Iterator[ModelEvent]:
        if self._answer is None:
            yield from self._held
        elif prose := "".join([e.text for e in self._held if isinstance(e, TextDelta)]):
            yield ProviderEvent("runweave.output", "preamble", prose)
        answered = event.finish_reason == "tool_calls" and self._answer and not self._called
        yield replace(event, finish_reason="stop") if answered else event
