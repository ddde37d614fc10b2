"""OpenAI Agents. Its SQLite session keeps the history only, so resuming is a run with no input."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, NoReturn

import agents
from agents import Agent, Model, ModelResponse, SQLiteSession, Usage, function_tool
from openai import AsyncOpenAI
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from ._job import MAX_TURNS, PROMPT, Chat, Job, Runner

agents.set_tracing_disabled(True)


class Scripted(Model):
    def __init__(self, job: Job) -> None:
        self.job = job

    async def get_response(self, input: list[dict[str, Any]], **_: Any) -> ModelResponse:
        if self.job.pause:
            await asyncio.sleep(self.job.pause)
        total = int(input[-1].get("output", 0))
        if self.job.wants_more(total):
            arguments = f'{{"a":{total},"b":1}}'
            item = ResponseFunctionToolCall(
                type="function_call", call_id=f"c{total}", name="add", arguments=arguments
            )
        else:
            text = ResponseOutputText(type="output_text", text=str(total), annotations=[])
            item = ResponseOutputMessage(
                type="message", id="m", role="assistant", status="completed", content=[text]
            )
        return ModelResponse([item], Usage(requests=1, input_tokens=10, output_tokens=5), None)

    def stream_response(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError


@asynccontextmanager
async def agent(job: Job) -> AsyncIterator[Runner]:
    @function_tool
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return job.add(a, b)

    counter = Agent("counter", model=Scripted(job), tools=[add])

    async def run(id: str, input: str | list[Any] = PROMPT) -> str:
        session = job.database and SQLiteSession(id, job.database)
        own = counter.clone()  # many runs of one Agent at once take twice as long
        result = await agents.Runner.run(own, input, max_turns=MAX_TURNS, session=session)
        return result.final_output

    async def resume(id: str) -> str:
        return await run(id, [])

    async def results(id: str) -> list[int]:
        with closing(SQLiteSession(id, job.database)) as session:
            return [int(item["output"]) for item in await session.get_items() if "output" in item]

    yield Runner(run, resume, results)


@asynccontextmanager
async def chat(url: str) -> AsyncIterator[Chat]:
    async def ask() -> list[str]:
        events = agents.Runner.run_streamed(talker, PROMPT).stream_events()
        raw = (event.data async for event in events if event.type == "raw_response_event")
        return [e.delta async for e in raw if e.type == "response.output_text.delta" and e.delta]

    async with AsyncOpenAI(base_url=url, api_key="unused") as client:
        talker = Agent("talker", model=agents.OpenAIChatCompletionsModel("m", client))
        yield ask
