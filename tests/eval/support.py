"""Small datasets and candidates whose behaviour is written in their inputs."""

import json
import sys

from runweave.eval import Case, Dataset, Scorer, evaluate

AWKWARD_IDS = [
    "a|b",
    "a\\|b",
    "`tick`",
    "<script>alert(1)</script>",
    "]]> &amp; \"double\" 'single'",
    "[link](http://example.com) ![image](x)",
    "**bold** _lean_ ~~gone~~ snake_case",
    "../../escape",
    "line\nbreak\r\n# heading",
    "\x1b[2J\x1b]0;title\x07\x9b31m",
    "nul\x00\ufffe",
    "\u202eright to left\u2028",
    "日本語 🧵",
]

# The same seed gives the same answer. With HOLD set, it stops answering after that many trials.
SEEDED = """
import json, os, signal, sys
task = json.load(sys.stdin)
with open("calls", "a") as calls:
    print(task["case_id"], task["sample_index"], file=calls)
if len(open("calls").readlines()) > int(os.environ.get("HOLD", 10**6)):
    with open("held", "w") as held:
        print(os.getpid(), file=held)
    signal.pause()
if task["seed"] % 5 == 0:
    sys.exit(3)
usage = {"input_tokens": task["seed"] % 97, "output_tokens": 1, "cost_usd": "0.001"}
print(json.dumps({"output": task["seed"] % 3 > 0, **usage}))
"""


def python(code):
    return [sys.executable, "-ISc", code]


def dataset(*inputs, expected="yes"):
    return Dataset("d", "1", [Case(f"c{n:03}", x, expected) for n, x in enumerate(inputs)])


async def echo(input):
    if input == "crash":
        raise RuntimeError("secret-exception")
    return input


async def as_score(output, case):
    return output


async def run(target, cases, **options):
    return await evaluate(target, cases, **{"candidate_version": "v1"} | options)


async def scored(*values, threshold=1.0, name="grade", **options):
    """Give a report in which the case at each position gets that score, or crashes."""

    async def target(input, sample_index):
        value = values[input]
        return await echo(value[sample_index] if isinstance(value, list) else value)

    scorers = [Scorer(name, as_score, threshold=threshold)]
    return await run(target, dataset(*range(len(values))), **{"scorers": scorers} | options)


def write_cases(path, ids, expected=True):
    lines = [json.dumps({"id": id, "input": id, "expected": expected}) for id in ids]
    path.write_text("\n".join(lines))


def flags(dataset="cases.jsonl", output="report.json", version="v1"):
    identity = ["--dataset-name", "d", "--dataset-version", "1", "--candidate-version", version]
    return ["--dataset", str(dataset), *identity, "--output", str(output)]


def without_timings(path):
    report = json.loads(path.read_text())
    del report["summary"]["latency_ms"]["value"]
    for trial in report["trials"]:
        del trial["latency_ms"]
    return report
