import socket
from pathlib import Path

import pytest

from tests.cli.programs import REFUND, program

AUDIT = Path(__file__).parents[2] / "examples" / "expense_audit.py"
AGENT = '''
from runweave import Agent
from runweave.model import ToolCall
from runweave.testkit import ScriptedModel

@tool(effect="destructive")
async def refund(order: str) -> str:
    """Refund an order."""
    with open("refunds", "a") as file:
        print(order, file=file)
    return "refunded"

@needs(refund)
async def main(run: Run, model: str = "one", tags: list[str] | None = None, loud: bool = False):
    def respond(request):
        if len(request.messages) < 3:
            return ToolCall.of("c", "refund", {"order": "7"})
        return f"{model} {tags} {loud}"

    llm = ScriptedModel(respond=respond, name=model)
    return await Agent("a", llm, instructions="Be brief.", tools=[refund]).run("Go.", run=run)
'''


@pytest.fixture
def job(cli, tmp_path):
    file = program(tmp_path, AGENT)
    assert cli("run", file, "--id", "r", "--yes", "--tags", "x y", "--loud").code == 0
    return Path(file)


@pytest.mark.contract("K88", "K89")
def test_replay_matches_until_the_code_changes(cli, job):
    assert cli("replay", "r", "--json").json == {
        "status": "matched",
        "id": "r",
        "effects": 3,
        "ended_at": None,
        "result": "one ['x y'] True",
    }
    job.write_text(job.read_text().replace("Be brief.", "Be long."))

    changed = cli("replay", "r")

    assert (changed.code, Path("refunds").read_text()) == (1, "7\n")
    assert "Diverged at r/a/turn-1: it sends the model other instructions" in changed.out
    assert cli(*changed.suggested("fork")[0], "--yes").code == 0


@pytest.mark.contract("K88")
def test_replaying_the_audit_writes_no_file(cli):
    waiting = cli("run", AUDIT, "--id", "r")
    cli(*waiting.suggested("answer")[0])
    result = cli("run", AUDIT, "--id", "r", "--json").json["result"]
    Path("audit-out").rename("kept")

    replayed = cli("replay", "r", "--json")

    assert replayed.json["result"] == result
    assert "report.md" in replayed.err
    assert not Path("audit-out").exists()


@pytest.mark.contract("K88")
@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("socket.socket().connect(('127.0.0.1', port))", "open a connection"),
        ("subprocess.run([sys.executable, '-c', ''])", "start a process"),
        ("Path('mark').touch()", "change mark"),
        ("import tempfile; os.replace(tempfile.mkstemp()[1], 'mark')", "change mark"),
        ("os.symlink('job.py', 'link-' + os.urandom(4).hex())", "change link-"),
        ("os.link('job.py', 'link-' + os.urandom(4).hex())", "change link-"),
    ],
)
def test_replay_refuses_what_no_record_stands_in_for(cli, tmp_path, code, refusal):
    file = program(tmp_path, f"import socket\nasync def main(run: Run, port: int):\n    {code}\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        cli("run", file, "--id", "r", "--port", server.getsockname()[1])
        refused = cli("replay", "r")
        assert (refused.code, cli("replay", "r", "--allow-io").code) == (1, 0)
    assert refusal in refused.err
    assert "--allow-io" in refused.err


@pytest.mark.contract("K90", "F11")
def test_a_fork_takes_new_flags_keeps_the_rest_and_resumes_like_any_run(cli, job):
    late = cli("fork", "r", "--at", "turn-2", "--model", "two", "--json")
    assert (late.json["id"], late.json["result"]) == ("r-fork-1", "two ['x y'] True")
    assert Path("refunds").read_text() == "7\n"

    early = cli("fork", "r", "--at", "turn-1/call-1", "--model=two", "--no-loud")
    assert early.code == 3
    assert "the copy may again: refund (1)" in early.err
    cli(*early.suggested("answer")[0])
    assert cli(*early.suggested("run")[0]).out == "two ['x y'] False\n"
    assert Path("refunds").read_text() == "7\n7\n"
    assert [cli("replay", id).code for id in ("r", "r-fork-1", "r-fork-2")] == [0, 0, 0]


def test_a_fork_with_a_wrong_flag_or_point_leaves_no_copy(cli, job):
    assert cli("fork", "r", "--at", "turn-2", "--modle", "two").code == 2
    assert "Name one of: a/turn-1" in cli("fork", "r", "--at", "turn-7").err
    assert "no execution 'r-fork-1'" in cli("replay", "r-fork-1").err
    assert "Example" in cli("fork", "--help").out


@pytest.mark.contract("K89")
def test_a_temporary_folder_does_not_hide_a_divergence_and_the_advice_names_the_program(cli, job):
    scratch = """
import tempfile
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "in").mkdir()
    Path(folder, "in", "note").write_text("x")
"""
    source = job.read_text().replace("Be brief.", "Be long.").replace("{loud}", "anew")
    Path("other.py").write_text(source + scratch)

    changed = cli("replay", "r", "--program", "other.py")

    assert "Diverged at r/a/turn-1" in changed.out
    assert cli(*changed.suggested("fork")[0], "--yes").out == "one ['x y'] anew\n"


KEYED = '''
from runweave import Agent
from runweave.model import ToolCall
from runweave.testkit import ScriptedModel

@tool(effect="non_idempotent_write", key=lambda given: given["to"])
async def mail(to: str) -> None:
    """Send a letter."""
    with open("sent", "a", encoding="utf-8") as file:
        print(to, file=file)

@tool(effect="non_idempotent_write", key=lambda given: "all", scope="store")
async def announce() -> None:
    """Tell everyone, once."""

@needs(mail, announce)
async def main(run: Run):
    await mail.run({"to": "first"}, run=run)
    await mail.run({"to": "a/b é"}, run=run)
    llm = ScriptedModel(ToolCall.of("c", "announce", {}), "Done.")
    return await Agent("a", llm, tools=[announce]).run("Go.", run=run)
'''


@pytest.mark.contract("K90", "O4")
def test_fork_takes_the_address_that_show_gives_a_keyed_call_or_an_agent(cli, tmp_path):
    cli("run", program(tmp_path, KEYED), "--id", "r")
    rows = [line.strip(" ").split("\t") for line in cli("show", "r").out.splitlines()[5:]]
    first, second, agent = (row[5] for row in rows[:3])

    assert [row[5] for row in rows if row[0] == "tool announce"] == ["a/turn-1/call-1"]
    for at, again in [(first, "first\na/b é\n"), (second, "a/b é\n"), (agent, "")]:
        Path("sent").write_text("")
        assert cli("fork", "r", "--at", at).out == "Done.\n"
        assert Path("sent").read_text(encoding="utf-8") == again


@pytest.mark.contract("K89")
def test_replay_names_a_keyed_call_that_is_no_longer_made(cli, tmp_path):
    cli("run", program(tmp_path, KEYED), "--id", "r")
    program(tmp_path, KEYED.replace('await mail.run({"to": "first"}, run=run)', ""))

    assert cli("replay", "r", "--json").json["at"] == "r/mail/first"


@pytest.mark.contract("K90")
def test_a_fork_keeps_the_originals_limits_unless_given_others(cli, tmp_path):
    limits = ["--max-cost", "0.5", "--max-tokens", "9000"]
    cli("run", program(tmp_path, REFUND), "--id", "r", "--yes", *limits)
    cli("fork", "r", "--at", "refund")
    cli("fork", "r", "--at", "refund", "--max-tokens=8000")

    raised, kept, original = (run["budget"] for run in cli("runs", "--json").json)

    assert kept == original != {}
    assert raised == original | {"tokens": 8000}
