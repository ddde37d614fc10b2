import subprocess
import sys

import pytest

from tests.conftest import ROOT

TYPED = """
from typing import assert_type

from runweave.agent import Agent, AgentEnded
from runweave.core import Run
from runweave.model import Model
from runweave.tool import State, tool

@tool(effect="pure")
async def size(items: State[list[int]]) -> int:
    return len(assert_type(items, list[int]))

@tool
def shout(text: str) -> str:
    return text

async def main(model: Model, run: Run) -> None:
    assert_type((await size.run(run=run)).output, int)
    assert_type((await shout.run(run=run)).output, str)
    assert_type((await Agent("a", model, tools=[size, shout]).run("Hi")).output, str)
    typed = Agent("a", model, output=list[int])
    assert_type(typed.run_sync("Hi").output, list[int])
    async with typed.stream("Hi") as events:
        async for event in events:
            if isinstance(event, AgentEnded):
                assert_type(event.outcome.output, list[int])
"""


@pytest.mark.slow
@pytest.mark.contract("A48")
def test_output_types_reach_the_caller(tmp_path):
    (program := tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", program]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
