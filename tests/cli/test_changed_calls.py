"""What the command shows and takes when a resumed program asks for a changed call."""

from pathlib import Path

import pytest

PAY = '''
from runweave import Run, needs, tool

@tool(effect="non_idempotent_write"{options})
async def pay(invoice: str, amount: int) -> str:
    """Pay an invoice."""
    with open("paid", "a") as file:
        file.write(f"{{amount}} ")
    if amount == 0:
        raise TimeoutError
    return f"paid {{amount}}"

@needs(pay)
async def main(run: Run) -> str:
    return (await pay.run({{"invoice": "A-7", "amount": {amount}}}, run=run)).output
'''


@pytest.fixture
def run(cli):
    def run(amount, *flags, id="t", options=""):
        Path(name := f"pay_{amount}.py").write_text(PAY.format(amount=amount, options=options))
        return cli("run", name, "--id", id, *flags)

    return run


@pytest.fixture
def stopped(run):
    assert run(1250).code == 0
    return run(9250)


@pytest.mark.contract("K110")
def test_the_inbox_and_show_give_both_calls(cli, stopped):
    [item] = cli("inbox", "--json").json

    assert (stopped.code, Path("paid").read_text()) == (1, "1250 ")
    assert item["id"] in stopped.err
    for shown in (cli("inbox").out, cli("show", "t").out):
        assert [
            part for part in (item["id"], "1250", "9250", "same", "new") if part not in shown
        ] == []


@pytest.mark.contract("K110")
@pytest.mark.parametrize(
    ("choice", "result", "paid"),
    [("same", "paid 1250\n", "1250 "), ("new", "paid 9250\n", "1250 9250 ")],
)
def test_an_answer_lets_the_run_go_on(cli, run, stopped, choice, result, paid):
    [item] = cli("inbox", "--json").json

    assert cli("answer", item["id"], choice).code == 0
    assert [run(9250).out for _ in range(2)] == [result] * 2
    assert (Path("paid").read_text(), cli("inbox").out) == (paid, "Nothing waits.\n")
    assert cli("verify").code == 0


@pytest.mark.contract("K110")
def test_yes_is_no_answer_to_it(cli, run, stopped):
    [item] = cli("inbox", "--json").json

    refused = cli("answer", item["id"], "yes")

    assert (refused.code, "'same' or 'new'" in refused.err) == (2, True)
    assert run(9250, "--yes").code == 1
    assert (cli("inbox", "--json").json, Path("paid").read_text()) == ([item], "1250 ")


@pytest.mark.contract("K110")
def test_restoring_the_code_clears_the_inbox(cli, run, stopped):
    assert (run(1250).out, cli("inbox").out) == ("paid 1250\n", "Nothing waits.\n")


@pytest.mark.contract("K117")
def test_show_names_a_doubt_under_a_store_wide_key_for_each_run(cli, run):
    for id in ("first", "second"):
        assert run(0, id=id, options=', key=lambda a: a["invoice"], scope="store"').code == 3
    [item] = cli("inbox", "--json").json

    assert [item["id"] in cli("show", id).out for id in ("first", "second")] == [True, True]
    assert Path("paid").read_text() == "0 "


@pytest.mark.contract("K119")
def test_a_forgotten_run_is_warned_of(cli):
    Path("greet.py").write_text(
        "from runweave import Agent\n"
        "from runweave.testkit import ScriptedModel\n"
        "async def main(run):\n"
        "    return (await Agent('a', ScriptedModel('Hello.')).run('Hi')).output\n"
    )

    with pytest.warns(UserWarning, match="without run="):
        assert cli("run", "greet.py").out == "Hello.\n"
