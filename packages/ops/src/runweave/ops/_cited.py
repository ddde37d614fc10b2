"""An agent's answer and the passages that it cites, as artifacts that `why` can trace."""

from contextlib import suppress

from pydantic import BaseModel

from runweave.agent import read_transcript
from runweave.context import Context
from runweave.core import NotFound, Store
from runweave.effect import list_effects
from runweave.model import Message, ToolResult

ANSWER = "answer"


class Answer(BaseModel):
    text: str
    refused_because: str | None


class Passage(BaseModel):
    locator: str
    text: str


async def cited_context(store: Store, run_id: str) -> Context | None:
    """Give the last answer of an agent that searched an index, under the id `answer`."""
    searches = (
        e for e in await list_effects(store, run_id) if "untrusted_passages" in str(e.output)
    )
    # A tool's call is two steps below its agent, at `turn-N/call-M`.
    agents = ["/".join(e.path.split("/")[:-2]) for e in searches if e.kind == "tool"]
    for path in dict.fromkeys(reversed(agents)):
        with suppress(NotFound):
            transcript = await read_transcript(store, run_id, path)
            if transcript[-1].role == "assistant":
                return _as_context(transcript)
    return None


def _as_context(transcript: tuple[Message, ...]) -> Context:
    from runweave.knowledge import cited_answer

    parts = (part for message in transcript for part in message.content)
    tools = {part.name or "" for part in parts if isinstance(part, ToolResult)}
    checked = cited_answer(transcript, tools=tools, min_overlap=0)
    context, text = Context(), checked.text if checked.verified else transcript[-1].text
    context.create(Answer(text=text, refused_because=checked.problem), id=ANSWER)
    for hit in checked.citations:
        passage = Passage(locator=hit.citation, text=hit.text)
        context.link(ANSWER, "cites", context.create(passage, id=f"passage:{hit.id}"))
    return context
