"""The OpenAI SDK alone, with no agent."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from openai import AsyncOpenAI

from ._job import PROMPT, Chat


@asynccontextmanager
async def chat(url: str) -> AsyncIterator[Chat]:
    async def ask() -> list[str]:
        messages = [{"role": "user", "content": PROMPT}]
        chunks = await client.chat.completions.create(model="m", messages=messages, stream=True)
        return [text async for chunk in chunks if (text := chunk.choices[0].delta.content)]

    async with AsyncOpenAI(base_url=url, api_key="unused") as client:
        yield ask
