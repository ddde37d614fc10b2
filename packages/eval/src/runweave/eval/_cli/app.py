"""The subcommands, and the exit codes. Bad input is refused before the first trial starts."""

import asyncio
import json
import sys
from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from runweave.core import InvalidInput, RunweaveError

from .._gating.gates import Gates
from .._gating.tables import visible
from .._gating.verdict import Verdict
from .._inputs.files import write_atomically
from .._reports.report import Report
from .._reports.report import merge as merge_reports
from .actions import prepare_outputs, print_hints, publish, run_trials
from .add import add
from .flags import Decision, InProcess, Repeats, Trials, file

PASSED, INVALID, FAILED, INTERRUPTED = 0, 1, 2, 130

_HELP = """\
Score an agent or a program against a dataset, and turn the scores into a decision.

Exit codes: 0 every gate passed, 2 a gate failed, 1 bad usage or files, 130 interrupted.

Example: {prog} run --dataset cases.jsonl --target support.py:agent \
--candidate-version v7 --output report.json"""

Program = Annotated[Sequence[str], Parameter(parse=False)]
Baseline = Annotated[str | None, file("An earlier report.")]
_DECISION, _REPEATS, _OWN = Decision(), Repeats(), InProcess()


def run(
    *,
    program: Program,
    trials: Trials,
    own: InProcess = _OWN,
    baseline: Baseline = None,
    decision: Decision = _DECISION,
) -> Verdict:
    """Run each case once."""
    once = Repeats(samples=1, seed=None)
    return experiment(
        program=program, trials=trials, own=own, repeats=once, baseline=baseline, decision=decision
    )


def experiment(
    *,
    program: Program,
    trials: Trials,
    own: InProcess = _OWN,
    repeats: Repeats = _REPEATS,
    baseline: Baseline = None,
    decision: Decision = _DECISION,
) -> Verdict:
    """Run each case several times."""
    if bool(program) == (own.target is not None):
        raise InvalidInput(
            "Name one candidate: `--target FILE.py:NAME`, or last a command, as in "
            "`-- python candidate.py`."
        )
    if program and own != _OWN:
        raise InvalidInput("--stand-in, --real and --store hold only for a --target. Use that.")
    gates, earlier = decision.gates(), None if baseline is None else Report.load(baseline)
    prepare_outputs([trials.dataset, baseline], trials.output, decision)
    report = run_trials(program, own, trials, repeats, gates, earlier)
    report.save(trials.output)
    verdict = publish(_judge(report, gates, earlier), decision)
    print_hints(report, trials)
    return verdict


def compare(
    *,
    candidate: Annotated[str, file("The report to judge.")],
    baseline: Annotated[str, file("An earlier report.")],
    output: Annotated[str | None, file("Write the decision as JSON.")] = None,
    decision: Decision = _DECISION,
) -> Verdict:
    """Gate a report against a baseline report."""
    gates, earlier = decision.gates(), Report.load(baseline)
    prepare_outputs([candidate, baseline], output, decision)
    verdict = gates.check(Report.load(candidate), baseline=earlier)
    if output:
        write_atomically(output, json.dumps(verdict.to_json(), indent=2) + "\n")
    return publish(verdict, decision)


def merge(
    *,
    inputs: Annotated[list[str], Parameter(help="Every shard.", consume_multiple=(1, None))],
    output: Annotated[str, file("Write the JSON report.")],
    baseline: Baseline = None,
    decision: Decision = _DECISION,
) -> Verdict:
    """Join the reports of shards, and gate the whole."""
    gates, earlier = decision.gates(), None if baseline is None else Report.load(baseline)
    prepare_outputs([*inputs, baseline], output, decision)
    report = merge_reports(map(Report.load, inputs))
    report.save(output)
    return publish(_judge(report, gates, earlier), decision)


def _judge(report: Report, gates: Gates, baseline: Report | None) -> Verdict:
    if not report.plan.shard:
        return gates.check(report, baseline=baseline)
    if gates != Gates() or baseline:
        print("A shard applies no gates. Give these gates to `merge`.", file=sys.stderr)
    return Verdict(report, ())


def dispatch(argv: Sequence[str], prog: str) -> int:
    try:
        verdict = _call(list(argv), prog)
    except RunweaveError as error:
        print(f"{prog}: {visible(error.message)}", file=sys.stderr)
        return INVALID
    except (KeyboardInterrupt, asyncio.CancelledError):
        print(f"{prog}: Interrupted. An experiment with --cache-dir resumes.", file=sys.stderr)
        return INTERRUPTED
    return PASSED if verdict is None or verdict.passed else FAILED


def _call(words: list[str], prog: str) -> Verdict | None:
    """Run the chosen subcommand, or print the help and return None."""
    commands = App(
        name=prog,
        help=_HELP.format(prog=prog),
        default_parameter=Parameter(negative=(), allow_repeating=True, json_list=False),
        version_flags=(),
        help_format="plaintext",
        help_formatter="plain",
    )
    for each in (run, experiment, compare, merge, add):
        last = (
            " -- PROGRAM [ARG ...]" if each in (run, experiment) else " RUN_ID ..." * (each is add)
        )
        commands.command(each, usage=f"Usage: {prog} {each.__name__} OPTIONS{last}")
    end = words.index("--") if "--" in words else len(words)
    if not end:
        raise InvalidInput(f"Name a command. See `{prog} --help`.")
    try:
        chosen, bound, rest = commands.parse_args(
            words[:end], exit_on_error=False, print_error=False
        )
    except CycloptsError as error:
        error.verbose, advice = False, f"See `{prog} --help`."
        if isinstance(error, UnusedCliTokensError):
            advice = "A candidate's command goes last, after `--`."
        raise InvalidInput(f"{error} {advice}") from None
    if "program" in rest:
        bound.arguments["program"] = words[end + 1 :]
    elif words[end + 1 :] and chosen in (compare, merge, add):
        raise InvalidInput(f"`{words[0]}` starts no program. Remove what follows `--`.")
    verdict: Verdict | None = chosen(*bound.args, **bound.kwargs)
    if sum(word.partition("=")[0] == "--dataset" for word in words[:end]) > 1:
        print(
            "Only the last --dataset counts. For several files, name their folder.", file=sys.stderr
        )
    return verdict
