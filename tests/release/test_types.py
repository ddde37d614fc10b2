"""Types reach a user's program through the installed wheels."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.release.support import call

pytestmark = pytest.mark.timeout(600)
PROGRAM = Path(__file__).with_name("typed_program.py")
LINES = PROGRAM.read_text().splitlines()
WRONG = {number for number, line in enumerate(LINES, 1) if line.endswith("# wrong")}


@pytest.mark.slow
def test_mypy_finds_the_mistakes_and_nothing_else(everything, tmp_path):
    shutil.copy(PROGRAM, tmp_path)
    options = "--strict", f"--python-executable={everything.bin / 'python'}"
    said = call(sys.executable, "-m", "mypy", *options, PROGRAM.name, cwd=tmp_path, code=1)
    assert {int(line) for line in re.findall(r":(\d+): error", said)} == WRONG, said


@pytest.mark.live
@pytest.mark.skipif(not shutil.which("npx"), reason="no Node.js: .ci/servers installs it")
def test_pyright_finds_the_mistakes_and_nothing_else(everything, tmp_path):
    shutil.copy(PROGRAM, tmp_path)
    (tmp_path / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    options = "--outputjson", "--pythonpath", everything.bin / "python"
    said = call("npx", "--yes", "pyright@1.1.414", *options, cwd=tmp_path, code=1)
    report, _ = json.JSONDecoder().raw_decode(said)
    assert {
        fault["range"]["start"]["line"] + 1 for fault in report["generalDiagnostics"]
    } == WRONG, said
