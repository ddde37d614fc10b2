import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_types_reach_the_caller_and_a_misfit_is_caught():
    sample = Path(__file__).with_name("typed_workflows.py")
    command = [sys.executable, "-m", "mypy", str(sample)]
    checked = subprocess.run(command, cwd=sample.parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
