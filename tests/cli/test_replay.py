import socket
from pathlib import Path

import pytest

from tests.cli.programs import program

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
