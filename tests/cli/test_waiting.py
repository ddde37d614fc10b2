"""Sleeps, signals and edited approvals from the shell, with no worker."""

import pytest

ORDER = '''
from runweave import Run, needs, tool
from runweave.effect import sleep, wait_for

@tool(effect="destructive", approval_expires=3600)
async def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."

@needs(refund)
async def main(run: Run, nap: float = 0):
    await sleep(run, "cool-off", nap)
    amount = await wait_for(run, "paid")
    return (await refund.run({"order": "7", "amount": amount}, run=run)).output
'''


@pytest.fixture
def run(cli, tmp_path):
    (tmp_path / "order.py").write_text(ORDER)
    return lambda *flags: cli("run", "order.py", "--id", "o-7", *flags)


@pytest.mark.contract("S29")
def test_a_sleeping_run_exits_with_3_and_says_until_when(cli, run):
    first, again = run("--nap", 3600), run("--nap", 3600, "--json")
    [wait] = again.json["waits"]
    assert (first.code, again.code, again.json["inbox"]) == (3, 3, [])
    assert (wait["kind"], wait["until"]) == ("sleep", again.json["wakes_at"])
    assert f"the sleep 'cool-off' until {wait['until'][:10]}" in first.err
    assert "a person" not in first.err
    assert cli("inbox", "--json").json == []


@pytest.mark.contract("S29")
def test_a_signal_and_an_edited_approval_take_a_run_to_its_end(cli, run):
    [send] = run().suggested("signal")
    assert send == ["signal", "o-7", "paid", "JSON"]
    for _ in range(2):
        assert cli(*send[:-1], "-30", "--id", "once").code == 0
    assert cli(*send[:-1], "31", "--id", "once").code == 1

    waiting = run()
    assert ("amount: -30" in waiting.err, "if there is no answer by" in waiting.err) == (True, True)
    approve = waiting.suggested("answer")[0]
    for edit, message in [
        ("{amount: 20}", "takes JSON"),
        ("null", "arguments by name"),
        ('{"sum": 20}', "no argument 'sum'"),
        ('{"amount": "lots"}', "amount must satisfy"),
    ]:
        refused = cli(*approve, "--edit", edit)
        assert (refused.code, message in refused.err) == (2, True)
    assert cli(*approve[:-1], "no", "--edit", '{"amount": 20}').code == 2
    assert "with your edit" in cli(*approve, "--edit", '{"amount": 20}', "--note", "Used.").out
    assert run().out == "Refunded 20 on 7.\n"


@pytest.mark.contract("S29")
def test_a_signal_that_cannot_be_delivered_says_why(cli, run):
    run()
    for words, code, message in [
        (("o-7", "paid", "receipt"), 2, "is JSON"),
        (("o-7", "paid", "NaN"), 2, "JSON"),
        (("o-7", "paid", f'"{"x" * 2**20}"'), 2, "the limit is 1,048,576"),
        (("o-7", "", "1"), 2, "name"),
        (("o-8", "paid", "1"), 1, "o-8"),
    ]:
        refused = cli("signal", *words)
        assert (refused.code, message in refused.err) == (code, True), refused.err
    assert run().code == 3
    cli("signal", "o-7", "paid", "1")
    assert run("--yes").code == 0
    late = cli("signal", "o-7", "paid", "1")
    assert (late.code, "has ended" in late.err) == (1, True)
