"""Types reach a user's program through the installed wheels."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.release.support import ROOT, call

pytestmark = pytest.mark.timeout(600)
PROGRAM = Path(__file__).with_name("typed_program.py")
LINES = PROGRAM.read_text().splitlines()
WRONG = {(PROGRAM.name, at) for at, line in enumerate(LINES, 1) if line.endswith("# wrong")}
GUIDE = ROOT / "docs" / "migrating.md"


@pytest.fixture
def programs(tmp_path):
    """A folder with the program, and with the files that the guide to migrating shows."""
    shutil.copy(PROGRAM, tmp_path)
    shown = re.findall(r'^```python title="(.*?)"\n(.*?)^```', GUIDE.read_text(), re.M | re.S)
    assert {"support.py", "booking.py"} <= dict(shown).keys()
    for name, code in shown:
        (tmp_path / name).write_text(code)
    return tmp_path


@pytest.mark.slow
@pytest.mark.contract("A48")
def test_mypy_finds_the_mistakes_and_nothing_else(everything, programs):
    options = "--strict", f"--python-executable={everything.bin / 'python'}"
    said = call(sys.executable, "-m", "mypy", *options, ".", cwd=programs, code=1)
    faults = re.findall(r"^(.*?):(\d+): error", said, re.M)
    assert {(name, int(line)) for name, line in faults} == WRONG, said


@pytest.mark.live
@pytest.mark.skipif(not shutil.which("npx"), reason="no Node.js: .ci/servers installs it")
def test_pyright_finds_the_mistakes_and_nothing_else(everything, programs):
    (programs / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    options = "--outputjson", "--pythonpath", everything.bin / "python"
    said = call("npx", "--yes", "pyright@1.1.414", *options, cwd=programs, code=1)
    report, _ = json.JSONDecoder().raw_decode(said)
    assert {
        (Path(fault["file"]).name, fault["range"]["start"]["line"] + 1)
        for fault in report["generalDiagnostics"]
    } == WRONG, said
