"""The knowledge example, run as a user runs it."""

import shutil
from pathlib import Path

import pytest

from tests.cli.driver import cli

__all__ = ["cli"]

EXAMPLES = Path(__file__).parents[2] / "examples"
ASK = ("run", EXAMPLES / "knowledge.py", "--folder", "docs", "--id", "k", "--json")


@pytest.fixture
def ask(cli):
    shutil.copytree(EXAMPLES / "handbook", "docs")

    def run(*flags):
        done = cli(*ASK, *flags)
        assert done.code == 0, done.out + done.err
        return done.json["result"]

    return run


def edit(name, old, new):
    path = Path("docs", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def work(result):
    return [result["work"][name] for name in ("read", "quote", "claim", "answer", "verify")]


def test_an_edit_redoes_only_what_rests_on_it(cli, ask):
    first = ask()
    assert "28 days" in first["answer"] and first["verified"]
    assert "[leave.md]" in first["answer"] and "[year-end.md]" in first["answer"]
    assert work(first) == [2, 2, 2, 1, 1]

    edit("travel.md", "130", "140")
    assert work(ask()) == [0, 0, 0, 0, 0]
    edit("leave.md", "fourth", "third")
    assert work(ask()) == [1, 1, 0, 0, 0]
    edit("leave.md", "28", "30")
    again = ask()
    assert work(again) == [1, 1, 1, 1, 1] and again["answer"] == first["answer"].replace("28", "30")

    why = cli(*again["why"].split()[1:]).out
    chain = ["answer (Answer)", "claim:leave.md", "evidence:leave.md", "document:leave.md"]
    assert sorted(chain, key=why.index) == chain and "stale" not in why

    Path("docs/year-end.md").unlink()
    assert "year-end" not in ask()["answer"]
    incremental = cli("why", "k", "answer", "--json").json["hash"]
    ask("--fresh")
    assert cli("why", "k", "answer", "--json").json["hash"] == incremental


@pytest.mark.parametrize("reply", ["yes", "no"])
def test_a_weak_answer_waits_for_a_person(cli, ask, reply):
    flags = ("--question", "Are pears poisonous to hedgehogs?")
    waiting = cli(*ASK, *flags)
    assert waiting.code == 3 and "evidence_quality" in waiting.json["inbox"][0]["prompt"]
    cli("answer", waiting.json["inbox"][0]["id"], reply)
    result = ask(*flags)
    assert not result["verified"] and (result["answer"] is None) == (reply == "no")


def test_a_question_without_documents_says_so(cli, ask):
    done = cli(*ASK, "--question", "Zebras?")
    assert done.code == 1 and "No document" in done.json["error"]["message"]


@pytest.mark.live
def test_a_real_model_and_embedder_answer_and_are_paid_once(cli, ask, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server("ollama"))
    flags = ("--model", "ollama:smol", "--embedder", "ollama:minilm")
    flags += ("--question", "How much may a hotel cost a night?")

    def answer():
        done = cli(*ASK, *flags)
        if done.code == 3:  # a small model may stray from the passage
            cli("answer", done.json["inbox"][0]["id"], "yes")
            done = cli(*ASK, *flags)
        return done.json["result"]["answer"], done.json["usage"]["turns"]

    text, turns = answer()
    assert "130" in text and "[travel.md]" in text
    edit("travel.md", "five hours", "four hours")
    assert answer() == (text, turns)
    edit("travel.md", "130", "145")
    text, more = answer()
    assert "145" in text and more > turns
    assert "model call ollama:smol" in cli("why", "k", "answer").out
