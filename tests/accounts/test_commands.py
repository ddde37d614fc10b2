from pathlib import Path

import pytest

from runweave import Budget
from runweave.core import InvalidInput, set_account

PROGRAM = """
from runweave import Agent, Run
from runweave.effect import ask
from runweave.model import TokenUsage
from runweave.testkit import ScriptedModel

async def main(run: Run, wait: bool = False):
    model = ScriptedModel("Hi.", usage=TokenUsage(input_tokens=1, output_tokens=49))
    await Agent("chat", model).run("Hi", run=run)
    if wait:
        await ask(run, "more", "Anything else?")
"""


@pytest.mark.contract("B1")
def test_the_command_changes_what_it_names(cli):
    def limits(*flags):
        shown = cli("account", "acme", "--store", "new/runs.db", "--json", *flags).json
        return shown["limits"], shown["per"]

    assert limits("--max-tokens", 450) == ({"tokens": 450}, None)
    both = {"tokens": 450, "cost": "2.50"}
    assert limits("--max-cost", "2.50", "--per", "month") == limits() == (both, "month")
    assert limits("--max-tokens", "unlimited") == ({"cost": "2.50"}, "month")
    assert limits("--per", "all", "--max-cost", 0) == ({"cost": "0"}, None)
    assert "acme" in cli("account", "--store", "new/runs.db").out
    assert "no account 'acne'" in cli("account", "acne", "--store", "new/runs.db").err


@pytest.mark.contract("B1")
def test_the_command_says_what_became_of_the_period(cli):
    def said(*flags):
        return " ".join(cli("account", "acme", *flags).err.split())

    assert "Created the account acme. With no --per, its limits are for all time" in said(
        "--max-cost", 1
    )
    assert said("--per", "month") == "Changed the account acme."
    assert "still for each month. Give --per all" in said("--max-cost", 2)
    assert said() == ""


@pytest.mark.contract("B64")
def test_erasing_by_a_mistyped_label_claims_no_success(cli):
    cli("account", "acme", "--max-cost", 1)
    assert cli("erase", "--label", "a=1", "--yes").out.startswith("Nothing was erased. Nothing has")


@pytest.mark.contract("B1", "B20")
@pytest.mark.parametrize(
    "words",
    [
        "account acme --max-tokens -1",
        "account acme --max-cost nan",
        "account acme --max-cost $5",
        "account acme --per week",
        "account --max-cost 1",
        "runs --label customer",
        "runs --label a=1 --label a=2",
        "runs --label a=",
    ],
)
def test_a_bad_flag_is_wrong_usage(cli, words):
    done = cli(*words.split())
    assert (done.code, Path(".runweave").exists()) == (2, False)


@pytest.mark.contract("B1")
@pytest.mark.parametrize(
    ("name", "limits", "per"),
    [("", Budget(), None), ("a", Budget(duration=1), None), ("a", 5, None), ("a", Budget(), "all")],
)
async def test_a_bad_account_is_refused(store, name, limits, per):
    with pytest.raises(InvalidInput, match="An account's"):
        await set_account(store, name, limits, per=per)


@pytest.mark.slow
@pytest.mark.contract("B1", "B6", "B8", "B21", "B22", "B23", "B24", "B30")
def test_a_customer_from_the_shell(cli):
    def run(id, *flags):
        return cli("run", "chat.py", "--id", id, "--account", "acme", *flags)

    def listed(*flags):
        return [each["id"] for each in cli("runs", "--json", *flags).json]

    Path("chat.py").write_text(PROGRAM)
    assert "no account 'acme'" in run("a").err
    cli("account", "acme", "--max-tokens", 101)
    assert run("a", "--label", "customer=Zoë=42").code == 0
    assert run("b", "--label", "customer=7", "--wait").code == 3
    refused = run("c")
    assert (refused.code, "The account 'acme'" in refused.err) == (1, True)
    shown = cli("account", "acme", "--json").json
    assert (shown["spent"]["tokens"], shown["reserved"]["tokens"]) == (100, 0)
    assert "Spent: 100 tokens." in cli("account", "acme").out
    cli("account", "acme", "--max-tokens", 1000)
    assert cli("run", "chat.py", "--id", "c").code == 0

    assert listed("--label", "customer=Zoë=42") == listed("--search", "ZOË") == ["a"]
    assert listed("--account", "acme", "--program", "chat", "--status", "completed") == ["c", "a"]
    assert cli("show", "b", "--json").json["labels"] == {"customer": "7"}
    assert [i["prompt"] for i in cli("inbox", "--label", "customer=7", "--json").json] == [
        "Anything else?"
    ]
    assert cli("inbox", "--label", "customer=8").out == "No item matches.\n"
    bill = cli("spending", "--account", "acme", "--by", "label:customer", "--json").json
    assert [(row["label:customer"], row["tokens"]) for row in bill] == [
        ("7", 50),
        ("Zoë=42", 50),
        (None, 50),
    ]
    assert cli("spending", "--by", "colour").code == 2
