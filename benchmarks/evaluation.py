"""How the time and memory of an evaluation grow with its trials, when the target costs nothing.

Each size runs in a process of its own, from reading the dataset to writing the three reports.
"""

import argparse
import asyncio
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from runweave.eval import Dataset, Gates, evaluate

SAMPLES = 5


async def double(number: int) -> int:
    return number * 2


def double_in_a_thread(number: int) -> int:
    return number * 2


TARGETS: dict[str, Callable[[int], object]] = {"async": double, "plain": double_in_a_thread}


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def measure(kind: str, trials: int) -> tuple[float, float, int]:
    """Give the seconds on the clock, the seconds of CPU and the bytes of memory added."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cases.jsonl")
        with path.open("w") as file:
            for n in range(trials // SAMPLES):
                case = {"id": f"case-{n}", "input": n, "expected": n * 2 if n % 10 else -1}
                print(json.dumps(case), file=file)
        memory, started, cpu = peak_bytes(), time.perf_counter(), time.process_time()
        dataset = Dataset.load(path, name="doubling", version="1")
        work = evaluate(TARGETS[kind], dataset, candidate_version="1", samples=SAMPLES)
        report = asyncio.run(work)
        verdict = Gates(min_pass_rate=0.9).check(report)
        report.save(Path(folder, "report.json"))
        Path(folder, "junit.xml").write_text(verdict.to_junit())
        Path(folder, "summary.md").write_text(verdict.to_markdown())
        spent = time.perf_counter() - started, time.process_time() - cpu, peak_bytes() - memory
    assert verdict.passed
    assert (report.summary.passed, report.summary.failed) == (trials * 9 // 10, trials // 10)
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use small sizes")
    sizes = (1_000, 2_000) if parser.parse_args().quick else (25_000, 50_000, 100_000)
    print("| Function | Trials | Seconds | CPU µs per trial | Added MiB | Bytes per trial |")
    print("|---|---:|---:|---:|---:|---:|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for kind, trials in product(TARGETS, sizes):
            seconds, cpu, memory = pool.submit(measure, kind, trials).result()
            print(
                f"| {kind} | {trials:,} | {seconds:.2f} | {cpu / trials * 1e6:.0f} "
                f"| {memory / 2**20:.0f} | {memory // trials:,} |"
            )


if __name__ == "__main__":
    main()
