"""Values keep their meaning on their way through the command."""

from pathlib import Path

import pytest

from tests.cli.programs import program

LONG = "1.123456789012345678"
pytestmark = pytest.mark.contract("A94")

ECHO = """
from pydantic import BaseModel

class Bill(BaseModel):
    amount: Decimal
    most: float | None

async def main(run: Run, amount: Decimal, most: float | None = None):
    return Bill(amount=amount, most=most)
"""

DOUBT = '''
@tool(effect="non_idempotent_write")
async def pay() -> Decimal:
    """Pay."""
    raise ConnectionError

@needs(pay)
async def main(run: Run):
    return (await pay.run(run=run)).output
'''


def test_flags_and_results_keep_long_numbers_and_infinity(cli, tmp_path):
    done = cli("run", program(tmp_path, ECHO), "--amount", LONG, "--most", "inf", "--json")

    assert done.json["result"] == {"amount": LONG, "most": "Infinity"}
    assert cli("replay", done.json["id"]).code == 0


def test_a_settled_output_is_never_rounded(cli, tmp_path):
    file = program(tmp_path, DOUBT)
    cli("run", file)
    [item] = cli("inbox", "--json").json

    assert cli("resolve", item["id"], "--completed", "--output", LONG).code == 0

    assert cli("run", file, "--json").json["result"] == LONG


def test_a_replay_names_the_secret_that_it_lacks(cli, tmp_path):
    file = program(tmp_path, "async def main(run, key: SecretStr): pass")
    cli("run", file, "--key", "hunter2", "--id", "r-1")

    assert "--key is a secret and was not stored" in cli("replay", "r-1").err
    assert b"hunter2" not in b"".join(each.read_bytes() for each in Path(".runweave").iterdir())
