"""A candidate that has a model route the message: `python model_candidate.py PROVIDER:MODEL`."""

import asyncio
import json
import sys
from typing import Any, Literal

from runweave.model import Message, OutputType, complete
from runweave.providers import from_env

TEAM = OutputType(Literal["shipping", "billing", "account"])
INSTRUCTIONS = "Name the team for the customer's message, in JSON: shipping, billing or account."


async def answer(task: dict[str, Any]) -> dict[str, Any]:
    prompt = [Message.system(INSTRUCTIONS), Message.user(task["input"])]
    async with from_env(sys.argv[1]) as model:
        response = await complete(
            model, prompt, output=TEAM.schema, seed=task.get("seed"), max_output_tokens=32
        )
    return {
        "output": TEAM.decode(response),
        "input_tokens": response.usage.input_tokens,
        "output_tokens": response.usage.output_tokens,
        "cost_usd": response.usage.cost,
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(answer(json.load(sys.stdin))), default=str))
