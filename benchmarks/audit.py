"""The expense audit of a large ledger, up to its approval: time, memory and how they grow.

Each size is one `runweave run` process on a fresh SQLite store, start-up included. The released
commit's audit runs on the same ledger, just before this one.
"""

import argparse
import datetime
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _released import ROOT, environment, released


def write_ledger(path: Path, rows: int) -> int:
    """Invent a ledger in which about one row in ten has a finding, and count the findings."""
    chance, findings = random.Random(rows), 0
    seen: set[tuple[datetime.date, str, int]] = set()
    with path.open("w", encoding="utf-8") as file:
        file.write("Date,Merchant,Amount\n")
        for number in range(rows):
            if number == 0 or chance.random() > 0.03:
                day = datetime.date(2025, 1, 1) + datetime.timedelta(chance.randrange(365))
                merchant = f"Shop {chance.randrange(2000)}" if chance.random() > 0.01 else ""
                cents = 1 + int(chance.expovariate(1 / 18_000))
            row = (day, merchant, cents)
            findings += (cents > 50_000) + (row in seen) + (not merchant)
            seen.add(row)
            file.write(f'{day:%d/%m/%Y},{merchant},"{cents / 100:,.2f}"\n')
    return findings


def audit(source: Path, folder: Path, findings: int) -> tuple[float, float, float]:
    """Run the audit until it waits; give its seconds, CPU seconds and peak megabytes."""
    program = source / "examples" / "expense_audit.py"
    command = [sys.executable, "-m", "runweave.cli", "run", str(program), "--ledger", "ledger.csv"]
    with (folder / "result.json").open("w+") as out:
        began = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--json"],
            cwd=folder,
            env=environment(source),
            stdout=out,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        out.seek(0)
        result = json.load(out)
    assert process.returncode == 3, result
    assert len(result["inbox"][0]["details"]["notices"]) == findings
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, usage.ru_utime + usage.ru_stime, peak / 1e6


def measure(source: Path, rows: int) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as name:
        findings = write_ledger(Path(name, "ledger.csv"), rows)
        first = audit(source, Path(name), findings)
        stored = sum(file.stat().st_size for file in Path(name, ".runweave").iterdir()) / 1e6
        return *first, stored, audit(source, Path(name), findings)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2,000 rows")
    sizes = (2_000,) if parser.parse_args().quick else (10_000, 100_000)
    with released() as old:
        print("| Rows | Code | Seconds | CPU seconds | Peak MB | Store MB | Rerun seconds |")
        print("|--:|---|--:|--:|--:|--:|--:|")
        sources = {"released": old, "this": ROOT}
        for rows in sizes:
            figures = {name: measure(source, rows) for name, source in sources.items()}
            for name, row in figures.items():
                print(f"| {rows:,} | {name} | {' | '.join(f'{figure:.1f}' for figure in row)} |")
            ratios = (f"{now / then:.2f}" for then, now in zip(*figures.values(), strict=True))
            print(f"| {rows:,} | ratio | {' | '.join(ratios)} |")


if __name__ == "__main__":
    main()
