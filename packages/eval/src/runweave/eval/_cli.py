"""`runweave-eval`. All that can be refused is refused before the first trial starts."""

import asyncio
import json
import logging
import os
import runpy
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields, replace
from pathlib import Path

from runweave.core import InvalidInput, RunweaveError, block_on

from ._arguments import parser
from ._command import Command
from ._dataset import Dataset
from ._files import accessing, write_atomically
from ._gates import Gates, require_applicable
from ._plan import Shard
from ._report import Report, merge
from ._runner import Progress, evaluate, plan_for
from ._scorers import Scorer, exact_match, token_overlap
from ._text import visible
from ._trial import Trial
from ._verdict import Verdict

PASSED, INVALID, FAILED, INTERRUPTED = 0, 1, 2, 130

_BAD_REPLIES = {"invalid_json", "no_output", "unknown_field", "invalid_field"}
_REPLY = (
    'The candidate must print one JSON object, as in {"output": "yes"}, and send logs to stderr.\n'
    "It may add run_id, metadata, cost_usd, and input_tokens together with output_tokens."
)


def run(argv: Sequence[str], prog: str) -> int:
    words = list(argv)
    end = words.index("--") if "--" in words else len(words)
    try:
        args = parser(prog).parse_args(words[:end])
        verdict = _decide(args, words[end + 1 :])
        _publish(verdict, args)
    except SystemExit as exit:  # the help was asked for
        return INVALID if exit.code else PASSED
    except RunweaveError as error:
        print(f"{prog}: {visible(error.message)}", file=sys.stderr)
        return INVALID
    except (KeyboardInterrupt, asyncio.CancelledError):
        print(f"{prog}: Interrupted. An experiment with --cache-dir resumes.", file=sys.stderr)
        return INTERRUPTED
    return PASSED if verdict.passed else FAILED


def _decide(args: Namespace, program: list[str]) -> Verdict:
    if bool(program) != (args.verb in ("run", "experiment")):
        raise InvalidInput(
            f"`{args.verb}` starts no program. Remove what follows `--`."
            if program
            else "There is no candidate. Name its command last, as in `-- python candidate.py`."
        )
    gates = Gates(**{gate.name: getattr(args, gate.name) for gate in fields(Gates)})
    baseline = None if args.baseline is None else Report.load(args.baseline)
    _prepare_outputs(args)
    if args.verb == "compare":
        return gates.check(Report.load(args.candidate), baseline=baseline)
    if args.verb == "merge":
        report = merge(map(Report.load, args.inputs))
    else:
        report = _evaluate(args, program, gates, baseline)
    report.save(args.output)
    if not report.plan.shard:
        return gates.check(report, baseline=baseline)
    if gates != Gates() or baseline:
        print("A shard applies no gates. Give these gates to `merge`.", file=sys.stderr)
    return Verdict(report, ())


def _prepare_outputs(args: Namespace) -> None:
    given = vars(args)
    read = [*map(given.get, ("dataset", "baseline", "candidate")), *given.get("inputs", ())]
    taken = {os.path.realpath(path) for path in read if path}
    for flag in ("output", "junit", "markdown"):
        if given[flag] is None:
            continue
        path = Path(os.path.realpath(given[flag]))
        with accessing(given[flag]):
            if os.path.exists(given[flag]) and not (path.is_file() or path.is_dir()):
                continue  # a device or a pipe
            if str(path) in taken:
                raise InvalidInput(f"--{flag} would overwrite {given[flag]}. Name another file.")
            taken.add(str(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir() or not os.access(path.parent, os.W_OK):
                raise InvalidInput(f"--{flag} cannot be written to {given[flag]}. Name a file.")


def _evaluate(args: Namespace, program: list[str], gates: Gates, baseline: Report | None) -> Report:
    if (args.shard_index is None) != (args.shard_count is None):
        raise InvalidInput("--shard-index and --shard-count go together. Give both.")
    shard = None if args.shard_count is None else Shard(args.shard_index, args.shard_count)
    dataset = Dataset.load(args.dataset, name=args.dataset_name, version=args.dataset_version)
    command = Command(program, max_output_bytes=args.max_output_bytes, show_stderr=args.show_stderr)
    scorers = [_scorer(name) for name in args.scorer or ["exact"]]
    if args.score_threshold is not None:
        scorers = [replace(scorer, threshold=args.score_threshold) for scorer in scorers]
    version, timeout = args.candidate_version, args.timeout_ms / 1000
    whole = plan_for(command, dataset, scorers, version, args.samples, args.seed, None, timeout)
    require_applicable(gates, whole, baseline)
    with _progress() as progress, _tracebacks() if args.show_stderr else nullcontext():
        work = evaluate(
            command,
            dataset,
            candidate_version=version,
            scorers=scorers,
            samples=args.samples,
            seed=args.seed,
            concurrency=args.concurrency,
            timeout=timeout,
            shard=shard,
            cache_dir=args.cache_dir,
            progress=progress,
        )
        return block_on(lambda: _until_terminated(work))


def _scorer(name: str) -> Scorer:
    if built_in := {"exact": exact_match, "token-overlap": token_overlap}.get(name):
        return built_in()
    path, _, variable = name.rpartition(":")
    if not path.endswith(".py"):
        raise InvalidInput(f"{name!r} is no scorer. Use exact, token-overlap or FILE.py:NAME.")
    with accessing(path):
        os.stat(path)
    sys.path.append(os.path.dirname(os.path.abspath(path)))  # it may import its neighbours
    try:
        found = runpy.run_path(path).get(variable)
    except (Exception, SystemExit) as error:
        why = error.message if isinstance(error, RunweaveError) else type(error).__name__
        raise InvalidInput(f"{path} did not load ({why}). Try `python {path}`.") from error
    if not (isinstance(found, Scorer) or callable(found)):
        raise InvalidInput(f"{path} has no scorer or function named {variable!r}. Define it.")
    return found if isinstance(found, Scorer) else Scorer(variable, found)


async def _until_terminated(work: Awaitable[Report]) -> Report:
    """Stop on a signal as on Ctrl-C, since candidates have sessions of their own and hear none."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    with suppress(NotImplementedError, RuntimeError):  # on Windows, or in another thread
        loop.add_signal_handler(signal.SIGTERM, task.cancel)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(signal.SIGHUP, task.cancel)
    return await work


@contextmanager
def _tracebacks() -> Iterator[None]:
    """Show what scorers raise. The candidate's failures have its own stderr to explain them."""
    log, handler = logging.getLogger("runweave.eval.scorer"), logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def _progress() -> Iterator[Progress | None]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield None
        return
    done, passed, shown = 0, 0, 0.0

    def draw(text: str) -> None:
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def advance(trial: Trial, total: int) -> None:
        nonlocal done, passed, shown
        done, passed = done + 1, passed + (trial.status == "passed")
        if total <= 1000 or time.monotonic() - shown > 0.05:
            shown, bar = time.monotonic(), "#" * (20 * done // total)
            draw(f"[{bar:-<20}] {done:,}/{total:,} trials, {done - passed:,} not passed")

    draw("Waiting for the first trial")
    try:
        yield advance
    finally:
        draw("")


def _publish(verdict: Verdict, args: Namespace) -> None:
    if args.verb == "compare" and args.output:
        write_atomically(args.output, json.dumps(verdict.to_json(), indent=2) + "\n")
    if args.junit:
        write_atomically(args.junit, verdict.to_junit())
    if args.markdown:
        write_atomically(args.markdown, verdict.to_markdown())
    evidence, _, decision = str(verdict).rpartition("\n")
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        decision = f"\x1b[1;{32 if verdict.passed else 31}m{decision}\x1b[0m"
    encoding = sys.stdout.encoding or "utf-8"
    text = f"{evidence}\n{decision}".encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(text, flush=True)
    except BrokenPipeError:  # the reader left, and the decision stands
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if args.verb in ("run", "experiment"):
        for hint in _hints(verdict.report, args):
            print(hint, file=sys.stderr)


def _hints(report: Report, args: Namespace) -> Iterator[str]:
    """Give the way out of each kind of error, of which a report has only the name."""
    kinds = {trial.error for trial in report.trials if trial.error}
    if kinds & _BAD_REPLIES:
        yield _REPLY
    if "timeout" in kinds:
        yield f"The candidate had {args.timeout_ms:,} ms. To allow more, raise --timeout-ms."
    if "output_too_large" in kinds:
        yield f"To allow more than {args.max_output_bytes:,} bytes, raise --max-output-bytes."
    crashed = any(kind.startswith(("exit_", "signal_")) for kind in kinds)
    if (crashed or report.summary.scorer_errors) and not args.show_stderr:
        yield f"To see why {'the candidate' if crashed else 'a scorer'} failed, add --show-stderr."
    if (kinds or report.summary.scorer_errors) and args.cache_dir:
        yield "Errors are cached too. To run those trials again, use a new --candidate-version."
