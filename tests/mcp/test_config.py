"""The server lists that editors keep."""

import json

import pytest

from runweave.core import InvalidInput
from runweave.mcp import Client, Http, Stdio, read_config
from tests.mcp.support import call, rogue_command


def config(tmp_path, content, encoding="utf-8", name="mcp.json"):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return read_config(path)


async def test_an_entry_starts_its_server(tmp_path):
    command, *args = rogue_command(tmp_path)
    servers = config(tmp_path, {"mcpServers": {"rogue": {"command": command, "args": args}}})

    async with Client("rogue", servers["rogue"]) as client:
        assert (await call(client, "act")).content == ("act",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_vs_code_writes_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("TOKEN", "t0ken")
    monkeypatch.delenv("LEVEL", raising=False)
    text = """// Our servers
    {"servers": {  /* both kinds */
        "files": {"type": "stdio", "command": "npx", "args": ["${workspaceFolder}", "é,]", 80,],
                  "env": {"LEVEL": "${LEVEL:-info}", "ON": true}},
        "web": {"url": "https://mcp.example//a", "headers": {"X-Key": "Key ${env:TOKEN}"}},
        "off": {"command": "x", "disabled": true},
    }}"""

    assert dict(config(tmp_path, text, encoding, ".vscode/mcp.json")) == {
        "files": Stdio("npx", [str(tmp_path), "é,]", "80"], env={"LEVEL": "info", "ON": "true"}),
        "web": Http("https://mcp.example//a", headers={"X-Key": "Key t0ken"}),
    }


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"command": "x", "env": {"KEY": "${NO_SUCH_VARIABLE}"}}, "NO_SUCH_VARIABLE"),
        ({"command": "x", "args": ["${input:key}"]}, "editor"),
        ({"command": "x", "args": "-y"}, "list"),
        ({"command": "x", "env": {"KEY": ["a"]}}, "string"),
        ({"command": "x", "envFile": ".env"}, "envFile"),
        ({"type": "sse", "url": "https://mcp.example"}, "SSE"),
        ({"url": "mcp.example"}, "http://"),
        ("npx", "command"),
    ],
)
def test_a_faulty_entry_is_named_and_spoils_no_other(tmp_path, entry, problem):
    servers = config(tmp_path, {"mcpServers": {"bad": entry, "good": {"command": "x"}}})

    assert servers["good"] == Stdio("x", [])
    with pytest.raises(InvalidInput, match=f"'bad'.*{problem}"):
        servers["bad"]
    with pytest.raises(KeyError, match="It has 'bad', 'good'"):
        servers["other"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [('/* one\ntwo */ {"a" 1}', "line 2"), ("[]", "mcpServers"), ("[" * 100_000, "nested")],
    ids=["syntax", "shape", "depth"],
)
def test_a_faulty_file_is_refused_with_the_reason(tmp_path, text, problem):
    with pytest.raises(InvalidInput, match=problem):
        config(tmp_path, text)
