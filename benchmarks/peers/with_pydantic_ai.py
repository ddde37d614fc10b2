"""pydantic-ai. Its durable form is a DBOS workflow, in which the tool is a step."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage

from ._job import MAX_TURNS, PROMPT, Chat, Job, Runner


def scripted(job: Job) -> FunctionModel:
    async def reply(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        if job.pause:
            await asyncio.sleep(job.pause)
        last = messages[-1].parts[-1]
        total = last.content if isinstance(last, ToolReturnPart) else 0
        if job.wants_more(total):
            part = ToolCallPart("add", f'{{"a":{total},"b":1}}', f"c{total}")
        else:
            part = TextPart(str(total))
        # Without a usage, the model would estimate one from the whole transcript.
        return ModelResponse([part], usage=RequestUsage(input_tokens=10, output_tokens=5))

    return FunctionModel(reply)


@asynccontextmanager
async def agent(job: Job) -> AsyncIterator[Runner]:
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return job.add(a, b)

    async def run(id: str) -> str:
        return (await counter.run(PROMPT, usage_limits=UsageLimits(request_limit=MAX_TURNS))).output

    if not job.database:
        counter = Agent(scripted(job), name="counter", tools=[add])
        yield Runner(run)
        return

    from dbos import DBOS, SetWorkflowID
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    from .with_dbos import launched, results, resume

    tools, workflow = [DBOS.step(name="add")(add)], DBOS.workflow()(run)
    counter = Agent(scripted(job), name="counter", tools=tools, capabilities=[DBOSDurability()])

    async def run_durably(id: str) -> str:
        with SetWorkflowID(id):
            return await workflow(id)

    with launched(job):
        yield Runner(run_durably, resume, results)


@asynccontextmanager
async def chat(url: str) -> AsyncIterator[Chat]:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    talker = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="unused")))

    async def ask() -> list[str]:
        async with talker.run_stream(PROMPT) as result:
            return [text async for text in result.stream_text(delta=True, debounce_by=None) if text]

    yield ask
