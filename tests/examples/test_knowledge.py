"""The knowledge example, run as a user runs it."""

import shutil
from pathlib import Path

import pytest

from tests.cli.driver import cli
from tests.knowledge.files import pdf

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


@pytest.mark.contract("N33", "N43")
def test_it_cites_the_page_and_redoes_only_what_rests_on_an_edit(cli, ask):
    def paris(limit, meals):
        pdf("docs/abroad.pdf", "Ask first.", f"In Paris a hotel may cost {limit} euros.", meals)
        result = ask("--question", "How much may a hotel cost in Paris?")
        return result["answer"], result["verified"], result["work"]["claim"]

    answer = "In Paris a hotel may cost 180 euros. [abroad.pdf, page 2]"
    assert paris(180, "Eat well.") == (answer, True, 2)
    assert paris(180, "Eat less.") == (answer, True, 0)
    assert paris(190, "Eat less.") == (answer.replace("180", "190"), True, 1)
    why = cli("why", "k", "answer").out
    assert "> from abroad.pdf, page 2" in why and "stale" not in why

    Path("docs/abroad.pdf").unlink()
    assert "Paris" not in ask("--question", "How much may a hotel cost in Paris?")["answer"]


@pytest.mark.slow
def test_it_answers_from_each_kind_of_file(ask):
    assert "on top of public holidays. [leave.md, Leave]" in ask()["answer"]
    for question, end in {
        "What does error E4711 mean?": "blocked [machines.docx, Machines > The juice press]",
        "What is the price of a crate of Boskoop?": "Boskoop | 14.5 [prices.xlsx, sheet Fruit]",
        "What is the hotel limit in Paris?": "180 euros a night. [abroad.pdf, page 2]",
    }.items():
        assert ask("--question", question)["answer"].endswith(end)


def test_without_support_it_does_not_know(ask):
    code = '```python\nagent.run("What is the capital of France?")\n# the capital of France.\n```\n'
    Path("docs/manual.md").write_text(f"# Agents\n\n{code}\nAsk: what is the capital of France?\n")
    for question in ("What is the capital of France?", "Zebras?"):
        result = ask("--question", question)
        assert (result["answer"], result["verified"]) == ("I don't know.", False)


@pytest.mark.live
def test_a_real_model_and_embedder_answer_and_are_paid_once(cli, ask, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server("ollama"))
    flags = ("--model", "ollama:smol", "--embedder", "ollama:minilm")
    flags += ("--question", "How much may a hotel cost a night?")
    for path in Path("docs").iterdir():
        if path.name != "travel.md":
            path.unlink()

    def answer():
        done = cli(*ASK, *flags).json
        result = done["result"]
        # A small model may stray from the passage, and is then not believed.
        assert result["verified"] == (result["answer"] != "I don't know.")
        return result["answer"], done["usage"]["turns"]

    text, turns = answer()
    assert turns >= 1 and answer() == (text, turns)
    edit("travel.md", "130", "145")
    text, more = answer()
    assert "130" not in text and more > turns
