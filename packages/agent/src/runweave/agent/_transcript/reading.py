"""What was said to and by agents, for tools that judge or repeat a run."""

from functools import partial

from runweave.core import Run, Store
from runweave.core.extend import Checkpoint, parsing, segment
from runweave.effect import EffectRecord, effects_of
from runweave.effect.extend import Unfinished
from runweave.model import Message

from .transcript import KIND, VERSION, Transcript, call_name, load_transcript


async def transcripts_of(run: Run) -> dict[str, tuple[Message, ...]]:
    """Give the transcript of each agent that has worked in a run's tree, by its path.

    It needs no store, and the run may have ended.
    """
    opened = [each for each in run.execution.shared.values() if isinstance(each, Checkpoint)]
    agents = [each for each in opened if each.kind == KIND and each.revision]
    records = {r.path: r for r in await effects_of(run) if r.named} if agents else {}

    def find(path: str, name: str) -> EffectRecord | None:
        return records.get(f"{path}/{name}" if path else name)

    found = {}
    for checkpoint in agents:
        path = checkpoint.id.partition("/")[2]
        transcript = Transcript(checkpoint, await Unfinished.of(run, path))
        transcript.load(partial(find, path))
        found[path] = transcript.snapshot()
    return found


async def read_open_calls(
    store: Store, id: str, path: str = ""
) -> tuple[tuple[Message, ...], dict[int, str]]:
    """Give what `read_transcript` does, and which of its results only stand in for one to come.

    Those are given by their index, each with the path of its call.
    """
    transcript = await load_transcript(store, id, path)
    messages, prefix = transcript.snapshot(), f"{path}/" if path else ""
    last = len(messages) - len(transcript.response.tool_calls if transcript.response else ()) - 1
    return messages, {
        last + number: prefix + call_name(transcript.turn + 1, number)
        for number in transcript.open_calls
    }


async def read_inputs(store: Store, id: str) -> tuple[list[Message], list[list[Message]]]:
    """Read the `history` that the agent at the root of an execution got, and each input in turn."""
    checkpoint = await Checkpoint.load(store, segment(id), kind=KIND, version=VERSION)
    with parsing(f"The agent's record at {checkpoint.id!r}"):
        start = {k: v for e in checkpoint.payloads if e["t"] == "start" for k, v in e.items()}
        later = [entry["messages"] for entry in checkpoint.payloads if entry["t"] == "input"]
        history, *inputs = (
            list(map(Message.from_json, said))
            for said in (start["history"], start["input"], *later)
        )
    return history, inputs
