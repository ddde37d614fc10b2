"""The benchmarks still run, their verdicts follow their figures, and the page keeps its prose."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.compare import target_rows

FOLDER = Path(__file__).parents[2] / "benchmarks"
SCRIPTS = sorted({path.stem for path in FOLDER.glob("[!_]*.py")} - {"report"})


def python(*arguments):
    """Run without the servers' addresses, since a benchmark that has them installs a peer."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("RUNWEAVE_TEST_")}
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_quick_form_prints_a_table_that_has_a_place_on_the_page(name):
    who = ["--who", "floor", "runweave"] if name == "compare" else []
    done = python(FOLDER / f"{name}.py", "--quick", *who)

    assert done.returncode == 0, done.stderr
    assert re.search(r"\ASkipped: |^\|[-:| ]+\|\n\|.*\d", done.stdout, re.M), done.stdout
    assert f"<!-- begin {name} -->" in (FOLDER.parent / "docs/performance.md").read_text()


@pytest.mark.parametrize(
    ("key", "ours", "floor", "measured", "verdict"),
    [
        ("durable.ms", 2, 1, "0.333×; 2×", "met"),
        ("durable.ms", 3, 1, "0.5×; 3×", "**missed**"),
        ("durable.ms", 3, 2, "0.5×; 1.5×", "met"),
        ("many.rate", 80, 1, "8×", "met"),
        ("many.rate", 79, 1, "7.9×", "**missed**"),
    ],
)
def test_a_target_is_judged_against_the_best_rival(key, ours, floor, measured, verdict):
    figures = {"runweave": ours, "floor": floor, "langgraph": 10, "langgraph-delta": 8, "dbos": 6}

    [row] = target_rows({(name, key): value for name, value in figures.items()})

    assert row[2:] == [measured, verdict]


def test_the_report_rewrites_only_the_sections_that_it_has_new_figures_for(tmp_path):
    scripts = {
        "good": r"print('| new \\1 |')",
        "broken": "print('| half'); raise SystemExit(1)",
        "absent": "print('Skipped: no server.')",
        "unnamed": "print('| new |')",
    }
    folder, page = tmp_path / "benchmarks", tmp_path / "docs/performance.md"
    folder.mkdir()
    page.parent.mkdir()
    for name in ("report.py", "compare.py"):
        shutil.copy(FOLDER / name, folder)
    for name, code in scripts.items():
        (folder / f"{name}.py").write_text(code)
    before = "".join(f"On {n}.\n<!-- begin {n} -->\nold\n<!-- end {n} -->\n" for n in scripts)
    page.write_text(before)

    done = python(folder / "report.py", "broken", "good", "absent")

    assert (done.returncode, done.stderr.split()[-1]) == (1, "broken")
    assert "Skipped: no server." in done.stdout
    head, tail = before.split("old", 1)
    pattern = rf"{re.escape(head)}\n.*Python.*\n\n\| new \\1 \|\n{re.escape(tail)}"
    assert re.fullmatch(pattern, page.read_text())
