"""Small programs for the tests of the command."""

from pathlib import Path
from textwrap import dedent

IMPORTS = """
import asyncio, os, signal, subprocess, sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr

from runweave import Run, Usage, needs, tool
from runweave.effect import ask
"""

REFUND = '''
@tool(effect="destructive")
async def refund(order: str) -> str:
    """Refund an order."""
    with open("refunds", "a") as file:
        print(order, file=file)
    return "refunded"

@needs(refund)
async def main(run: Run, order: str = "7"):
    return (await refund.run({"order": order}, run=run)).output
'''

DIES_ONCE = '''
@tool(effect="{effect}")
async def act() -> None:
    """Act, and be killed the first time."""
    first = not Path("acts").exists()
    with open("acts", "a") as file:
        file.write("x")
    if first:
        os.kill(os.getpid(), signal.SIGKILL)

@needs(act)
async def main(run: Run):
    await act.run({{}}, run=run)
    return run.usage.tool_calls
'''


def program(folder, source, name="job.py"):
    Path(folder, name).write_text(IMPORTS + dedent(source), encoding="utf-8")
    return name
