"""The grammar of the command."""

import argparse
from dataclasses import fields
from typing import NoReturn

from runweave.core import InvalidInput

from ._gates import USUAL_DROPS, Gates

_EPILOG = """\
exit codes: 0 every gate passed, 2 a gate failed, 1 bad usage or files, 130 interrupted

example:
  {prog} run --dataset cases.jsonl --dataset-name support --dataset-version 1 \\
      --candidate-version v7 --output report.json -- python candidate.py"""

_GATES = {
    "min_pass_rate": "least share of trials that pass",
    "min_case_pass_rate": "the same, for each case's repeats",
    "min_confidence_lower_bound": "least lower end of the 95%% interval of each scorer's mean",
    "max_flaky_case_rate": "largest share of cases that both pass and do not",
    "max_p95_latency_ms": "largest 95th percentile of latency",
    "max_total_tokens": "most tokens in all",
    "max_total_cost_usd": "most dollars in all",
    "max_mean_drop": "largest drop from the baseline in a scorer's mean",
    "max_pass_rate_drop": "largest drop from the baseline in a scorer's pass rate",
    "max_execution_drop": "largest drop from the baseline in the share without a target error",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # The usual exit code for this, 2, is the one that says a gate failed.
        if message.startswith("unrecognized") and not message.partition(": ")[2].startswith("-"):
            message += ". A candidate's command goes last, after `--`"
        raise InvalidInput(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parser(prog: str) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    root = _Parser(
        prog,
        description="Score a program against a dataset, and turn the scores into a decision.",
        epilog=_EPILOG.format(prog=prog),
        formatter_class=layout,
    )
    commands = root.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def command(name: str, summary: str, usage: str) -> argparse.ArgumentParser:
        usage = f"{prog} {name} {usage}"
        return commands.add_parser(
            name, help=summary, description=summary, usage=usage, allow_abbrev=False
        )

    run = command("run", "Run each case once.", "OPTIONS -- PROGRAM [ARG ...]")
    repeat = command("experiment", "Run each case several times.", "OPTIONS -- PROGRAM [ARG ...]")
    compare = command("compare", "Gate a report against a baseline report.", "OPTIONS")
    merge = command("merge", "Join the reports of shards, and gate the whole.", "OPTIONS")
    for starter in (run, repeat):
        _trials(starter)
    run.set_defaults(samples=1, seed=None, cache_dir=None, shard_index=None, shard_count=None)
    _repeats(repeat)
    compare.add_argument("--candidate", required=True, metavar="FILE", help="the report to judge")
    compare.add_argument("--output", metavar="FILE", help="write the decision as JSON")
    merge.add_argument("--inputs", required=True, nargs="+", metavar="FILE", help="every shard")
    merge.add_argument("--output", required=True, metavar="FILE", help="write the JSON report")
    for each in (run, repeat, compare, merge):
        _decision(each, needs_baseline=each is compare)
    return root


def _trials(command: argparse.ArgumentParser) -> None:
    need = command.add_argument_group("required").add_argument
    need("--dataset", required=True, metavar="FILE", help="the cases, as JSON Lines")
    need("--dataset-name", required=True, metavar="NAME")
    need("--dataset-version", required=True, metavar="VERSION")
    need("--candidate-version", required=True, metavar="VERSION", help="new for each change")
    need("--output", required=True, metavar="FILE", help="write the JSON report")
    add = command.add_argument_group("trials").add_argument
    add("--scorer", action="append", help="exact (default), token-overlap or FILE.py:NAME; repeats")
    add("--score-threshold", type=float, metavar="N", help="the score that passes (1)")
    add("--concurrency", type=int, default=4, metavar="N", help="trials at once (4)")
    add("--timeout-ms", type=int, default=60_000, metavar="N", help="for each trial (60000)")
    add("--max-output-bytes", type=int, default=1 << 20, metavar="N", help="of stdout (1 MiB)")
    add("--show-stderr", action="store_true", help="show the program's stderr and scorers' errors")


def _repeats(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("experiment").add_argument
    add("--samples", type=int, default=5, metavar="N", help="trials of each case (5)")
    add("--seed", type=int, default=0, metavar="N", help="from which each trial's is made (0)")
    add("--cache-dir", metavar="FOLDER", help="keep finished trials here, and resume from them")
    add("--shard-index", type=int, metavar="N", help="run only this shard, counting from 0")
    add("--shard-count", type=int, metavar="N", help="the number of shards")


def _decision(command: argparse.ArgumentParser, *, needs_baseline: bool) -> None:
    command.add_argument("--junit", metavar="FILE", help="write the decision as JUnit XML")
    command.add_argument("--markdown", metavar="FILE", help="write the decision as Markdown")
    add = command.add_argument_group("gates").add_argument
    add("--baseline", required=needs_baseline, metavar="FILE", help="an earlier report")
    for gate in fields(Gates):
        kind = {"max_total_tokens": int, "max_total_cost_usd": str}.get(gate.name, float)
        usual = USUAL_DROPS.get(gate.name, gate.default)
        text = _GATES[gate.name] + ("" if usual is None else f" ({usual:g})")
        flag = f"--{gate.name.replace('_', '-')}"
        add(flag, type=kind, default=gate.default, metavar="N", help=text)
