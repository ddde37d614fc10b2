"""Every code block of the README and the manual runs, and prints what the page says.

A page's blocks run in order, in one scratch folder that holds a copy of `examples/`:

- `python` runs as a script, and `sh` under `bash -e`;
- a block with `title="NAME.EXT"` is saved under that name instead;
- a block with `title="Output"` must match what the block before it printed; `...` matches anything.

A comment on the line before a block changes that: `<!-- exit: 3 -->`, `<!-- needs: ollama -->`,
`<!-- serves: TEXT -->` (stop the block once it prints that) or `<!-- not run: REASON -->`.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
BLOCK = re.compile(
    r"^(?P<notes>(?:<!--[^\n]*-->\n)*)```(?P<language>\w+)(?P<info>[^\n]*)\n(?P<code>.*?)^```$",
    re.M | re.S,
)
RUNNERS = {"python": [sys.executable], "sh": ["bash", "-e"], "bash": ["bash", "-e"]}
ADDRESSES = {
    "ollama": "OLLAMA_HOST",
    "llama": "OPENAI_BASE_URL",
    "postgres": "DATABASE_URL",
    "temporal": "TEMPORAL_ADDRESS",
}


def cases():
    for page in PAGES:
        name, text = str(page.relative_to(ROOT)), page.read_text()
        if BLOCK.search(text):
            yield pytest.param(page, False, id=name, marks=pytest.mark.slow)
        if "<!-- needs:" in text:
            yield pytest.param(page, True, id=f"{name}-live", marks=pytest.mark.live)


def environment(folder):
    """The test environment's programs, and no way to reach a vendor."""
    vendors = ("OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE", "OLLAMA", "ARK", "DASHSCOPE", "OTEL")
    env = {name: value for name, value in os.environ.items() if not name.startswith(vendors)}
    shim = folder / "bin" / "uv"
    shim.parent.mkdir()
    shim.write_text('#!/bin/sh\n[ "$1" = run ] && shift && exec "$@"\nexit 2\n')
    shim.chmod(0o755)
    paths = [shim.parent, Path(sys.executable).parent, env["PATH"]]
    return env | {"PATH": os.pathsep.join(map(str, paths)), "COLUMNS": "100", "NO_COLOR": "1"}


def matches(expected, printed):
    def tidy(text):
        return "\n".join(line.rstrip() for line in text.strip().splitlines())

    pattern = ".*".join(re.escape(part.strip()) for part in tidy(expected).split("..."))
    return re.fullmatch(pattern, tidy(printed), re.S)


def serves(code, text, folder, env):
    """Say whether a block that never ends gets as far as printing the text."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["bash", "-ec", code], cwd=folder, env=env, text=True, start_new_session=True, **pipes
    ) as process:
        try:
            return any(text in line for line in process.stdout)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("page", "live"), list(cases()))
def test_the_page_does_what_it_says(page, live, tmp_path, server):
    folder = tmp_path / "work"
    shutil.copytree(ROOT / "examples", folder / "examples")
    env, text, done = environment(tmp_path), page.read_text(), None
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start("code"))
        where, code = f"{page.name}:{line}", block["code"]
        notes = dict(re.findall(r"<!-- ([\w ]+): (.*?) -->", block["notes"]))
        title = (re.findall(r'title="(.*?)"', block["info"]) or [""])[0]
        if block["language"] == "python":
            compile(code, where, "exec", flags=0x2000)  # top-level await allowed
        if title == "Output":
            shown = done and (done.stdout, done.stderr + done.stdout, done.stdout + done.stderr)
            assert not shown or any(matches(code, s) for s in shown), f"{where}\n{shown[1]}"
        elif "." in title:
            (folder / title).parent.mkdir(parents=True, exist_ok=True)
            (folder / title).write_text(code)
        elif "not run" in notes or ("needs" in notes and not live):
            done = None
        elif "serves" in notes:
            assert serves(code, notes["serves"], folder, env), where
        elif block["language"] in RUNNERS:
            needed = re.findall(r"\w+", notes.get("needs", ""))
            addresses = {ADDRESSES[name]: server(name) for name in needed if name in ADDRESSES}
            script = folder / f"block_{line}.{'py' if block['language'] == 'python' else 'sh'}"
            script.write_text(code)
            done = subprocess.run(
                [*RUNNERS[block["language"]], script.name],
                cwd=folder,
                env=env | addresses,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            report = f"{where}\n{done.stdout}\n{done.stderr}"
            assert done.returncode == int(notes.get("exit", 0)), report
