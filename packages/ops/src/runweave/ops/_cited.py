"""An agent's answer and the passages and results behind it, as artifacts that `why` can trace."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

from pydantic import BaseModel

from runweave.agent import read_transcript
from runweave.context import Context
from runweave.core import NotFound, Store
from runweave.core.extend import HARMLESS
from runweave.effect.extend import CallRecord, list_calls
from runweave.model import Message, ToolCall, ToolResult

ANSWER = "answer"
_PASSAGES = "untrusted_passages"


class Answer(BaseModel):
    text: str
    refused_because: str | None


class Passage(BaseModel):
    locator: str
    text: str


class Result(BaseModel):
    tool: str | None
    text: str


async def cited_context(store: Store, run_id: str) -> Context | None:
    """Give the last answer of an agent that searched or used tools, under the id `answer`."""
    if find_spec("runweave.knowledge") is None:
        return None
    calls = [call for call in await list_calls(store, run_id) if call.kind == "tool"]
    searches = [call for call in calls if call.record and _PASSAGES in str(call.record.output)]
    # A call that has no record was refused its approval.
    writes = [call for call in calls if not call.record or call.record.effect not in HARMLESS]
    # A tool's call is two steps below its agent, at `turn-N/call-M`.
    agents = ["/".join(call.path.split("/")[:-2]) for call in searches or calls]
    for path in dict.fromkeys(reversed(agents)):
        with suppress(NotFound):
            transcript = await read_transcript(store, run_id, path)
            if transcript[-1].role == "assistant":
                return _as_context(transcript, {*_names_of(writes, transcript)})
    return None


def _names_of(calls: list[CallRecord], transcript: tuple[Message, ...]) -> Iterator[str]:
    """Give the names of the calls' tools. One with an id of its own is known by its arguments."""
    asked = [p for message in transcript for p in message.content if isinstance(p, ToolCall)]
    for call in calls:
        if (name := call.capability.removeprefix("tool:")) in (each.name for each in asked):
            yield name
        else:
            yield from (each.name for each in asked if each.arguments == call.input)


def _as_context(transcript: tuple[Message, ...], writes: set[str]) -> Context | None:
    from runweave.knowledge import cited_answer

    parts = (part for message in transcript for part in message.content)
    tools = {p.name or "" for p in parts if isinstance(p, ToolResult) and _PASSAGES in p.text}
    checked = cited_answer(transcript, tools=tools, writes=writes, min_overlap=0)
    if not (tools or checked.verified):  # nothing says that this agent was meant to cite
        return None
    context, text = Context(), checked.text if checked.verified else transcript[-1].text
    context.create(Answer(text=text, refused_because=checked.problem), id=ANSWER)
    for hit in checked.citations:
        passage = Passage(locator=hit.citation, text=hit.text)
        context.link(ANSWER, "cites", context.create(passage, id=f"passage:{hit.id}"))
    for number, each in enumerate(checked.results, 1):
        result = Result(tool=each.name, text=each.text)
        context.link(ANSWER, "supported_by", context.create(result, id=f"result:{number}"))
    return context
