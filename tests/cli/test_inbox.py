import socket
import uuid
from pathlib import Path

import pytest

from tests.cli.programs import REFUND, program

QUESTION = """
async def main(run):
    return (await ask(run, "q", "Which colour?", details={"of": list(range(40))})).text
"""


def test_waiting_gives_the_exact_commands_to_type_next(cli, tmp_path):
    waiting = cli("run", program(tmp_path, REFUND), "--order", "a b", "--store", "my runs/s.db")
    approve, _refuse = waiting.suggested("answer")

    assert (waiting.code, waiting.out) == (3, "")
    assert "order: a b" in waiting.err
    assert not Path("refunds").exists()
    assert cli(*approve).out.startswith("Approved")
    assert cli(*waiting.suggested("run")[0]).code == 0
    assert Path("refunds").read_text() == "a b\n"


def test_under_uv_the_commands_to_type_are_too(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    assert "\n  uv run --no-sync runweave answer " in cli("run", program(tmp_path, REFUND)).err


def test_the_inbox_lists_all_that_waits_as_json(cli, tmp_path):
    first = cli("run", program(tmp_path, REFUND), "--json").json
    cli("run", program(tmp_path, QUESTION, "other.py"))

    items = cli("inbox", "--json").json

    assert (first["status"], first["result"]) == ("waiting", None)
    assert [item["kind"] for item in items] == ["approval", "question"]
    assert items[0] == first["inbox"][0]


def test_a_refusal_stands_even_against_yes(cli, tmp_path):
    approve, refuse = cli("run", program(tmp_path, REFUND)).suggested("answer")

    assert cli(*refuse).out.startswith("Refused")
    assert cli(*approve).code == 1
    assert cli("run", "job.py", "--yes").code == 1
    assert not Path("refunds").exists()


def test_yes_answers_no_question(cli, tmp_path):
    waiting = cli("run", program(tmp_path, QUESTION), "--yes", "--json")
    (item,) = waiting.json["inbox"]

    assert waiting.code == 3
    assert cli("resolve", item["id"], "--completed").code == 2
    assert cli("answer", item["id"], "-blue").code == 0
    assert cli("run", "job.py").out == "-blue\n"
    assert cli("inbox").out == "Nothing waits.\n"


def test_long_details_are_cut_short_and_can_be_seen_in_full(cli, tmp_path):
    (item,) = cli("run", program(tmp_path, QUESTION), "--json").json["inbox"]

    assert f"29 more lines; see all with: runweave inbox {item['id']})" in cli("inbox").out
    assert "- 39\n" in cli("inbox", item["id"]).out


@pytest.mark.parametrize("flags", ["", "--completed --failed", "--completed --output {"])
def test_resolve_needs_exactly_one_outcome(cli, flags):
    assert cli("resolve", "a:b", *flags.split()).code == 2


@pytest.mark.parametrize("command", ["inbox", "answer a:b yes", "resolve a:b --failed", "why a b"])
def test_only_run_creates_a_store(cli, tmp_path, command):
    done = cli(*command.split(), "--store", "typo/s.db")

    assert done.code == 1
    assert "no store at typo/s.db" in done.err
    assert list(tmp_path.iterdir()) == []


def test_before_any_run_the_inbox_is_empty(cli, tmp_path):
    assert cli("inbox", "--json").json == []
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_no_store_is_a_sentence(cli):
    Path("notes.txt").write_text("not a database " * 100)
    done = cli("inbox", "--store", "notes.txt")
    assert (done.code, done.err.count("\n")) == (1, 1)


@pytest.mark.parametrize("url", ["me:hunter2@{}/db", "me@{}/db?password=hunter2"])
def test_a_database_password_is_never_printed(cli, tmp_path, url):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = "postgresql://" + url.format(f"127.0.0.1:{deaf.getsockname()[1]}")
        unreachable = cli("run", program(tmp_path, REFUND), "--store", url, "--json")
        mistyped = cli("inbox", "a", url)

    assert (unreachable.code, mistyped.code) == (1, 2)
    assert "hunter2" not in unreachable.out + unreachable.err + mistyped.err


@pytest.mark.live
def test_every_command_takes_a_postgresql_store(cli, tmp_path, server):
    url, id = server("postgres").replace("@", ":hunter2@", 1), f"cli-{uuid.uuid4()}"
    waiting = cli("run", program(tmp_path, REFUND), "--id", id, "--store", url)
    listed = cli("inbox", "--store", url, "--json").json
    (item,) = [item for item in listed if item["execution_id"] == id]

    assert waiting.code == 3
    assert "hunter2" not in waiting.err
    assert cli("answer", item["id"], "yes", "--store", url).code == 0
    assert cli("run", "job.py", "--id", id, "--store", url).out == "refunded\n"


LOST = '''
from typing import Any, Literal
from runweave import Run, needs, tool

@tool(effect="non_idempotent_write")
async def charge() -> {returns}:
    """Charge."""
    raise TimeoutError

@needs(charge)
async def main(run: Run):
    await charge.run({{}}, run=run)
'''


@pytest.mark.contract("S39")
@pytest.mark.parametrize(
    ("returns", "is_needed"),
    [
        *((each, True) for each in ("bool", "int | str", "list[int]", "Literal['a', 'b']")),
        *((each, False) for each in ("None", "bool | None", "Any", "Literal['a', None]")),
    ],
)
def test_a_doubt_asks_for_a_result_that_cannot_be_none(cli, tmp_path, returns, is_needed):
    (tmp_path / "lost.py").write_text(LOST.format(returns=returns))
    cli("run", "lost.py", "--id", "r")
    for said in (cli("run", "lost.py", "--id", "r"), cli("inbox"), cli("show", "r")):
        [words] = [words for words in said.suggested("resolve") if "--completed" in words]
        assert words[3:] == ["--output", "RESULT"] * is_needed
    assert cli(*words[:3]).code == 0
