"""agno, with a checkpoint after each batch of tools. A lone run is fastest when it blocks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from agno.agent import Agent
from agno.metrics import MessageMetrics
from agno.models.base import Model
from agno.models.message import Message
from agno.models.response import ModelResponse
from agno.run.agent import RunContentEvent

from ._job import PROMPT, Chat, Job, Runner


@dataclass
class Scripted(Model):
    job: Job = field(kw_only=True)

    def invoke(self, messages: list[Message], **_: Any) -> ModelResponse:
        total = int(messages[-1].content) if messages[-1].role == "tool" else 0
        usage = MessageMetrics(input_tokens=10, output_tokens=5)
        if not self.job.wants_more(total):
            return ModelResponse(role="assistant", content=str(total), response_usage=usage)
        function = {"name": "add", "arguments": f'{{"a":{total},"b":1}}'}
        call = {"id": f"c{total}", "type": "function", "function": function}
        return ModelResponse(role="assistant", tool_calls=[call], response_usage=usage)

    async def ainvoke(self, messages: list[Message], **_: Any) -> ModelResponse:
        if self.job.pause:
            await asyncio.sleep(self.job.pause)
        return self.invoke(messages)

    def unused(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError

    invoke_stream = ainvoke_stream = unused
    _parse_provider_response = _parse_provider_response_delta = unused


@asynccontextmanager
async def agent(job: Job) -> AsyncIterator[Runner]:
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return job.add(a, b)

    async def add_async(a: int, b: int) -> int:
        """Add two numbers."""
        return job.add(a, b)

    add_async.__name__ = "add"
    storage = {}
    if job.database:
        from agno.db.sqlite import SqliteDb

        storage = {"db": SqliteDb(db_file=str(job.database)), "checkpoint": "tool-batch"}
    tools = [add if job.runs == 1 else add_async]
    counter = Agent(model=Scripted("m", job=job), tools=tools, telemetry=False, **storage)

    def run(id: str) -> str:
        return counter.run(PROMPT, run_id=id, session_id=id).content

    async def run_async(id: str) -> str:
        return (await counter.arun(PROMPT, run_id=id, session_id=id)).content

    def resume(id: str) -> str:
        return counter.continue_run(run_id=id, session_id=id).content

    def results(id: str) -> list[int]:
        messages = counter.get_run_output(id, session_id=id).messages
        return [int(message.content) for message in messages if message.role == "tool"]

    yield Runner(run if job.runs == 1 else run_async, resume, results)


@asynccontextmanager
async def chat(url: str) -> AsyncIterator[Chat]:
    from agno.models.openai import OpenAIChat

    talker = Agent(model=OpenAIChat("m", base_url=url, api_key="unused"), telemetry=False)

    async def ask() -> list[str]:
        events = talker.arun(PROMPT, stream=True)
        return [e.content async for e in events if isinstance(e, RunContentEvent) and e.content]

    yield ask
