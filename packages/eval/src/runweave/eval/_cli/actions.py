"""What the subcommands do: check output paths, run the trials and print the decision."""

import asyncio
import logging
import os
import runpy
import signal
import sys
import time
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from runweave.core import InvalidInput, RunweaveError
from runweave.core.extend import block_on

from .._gating.gates import Gates, require_applicable
from .._gating.verdict import Verdict
from .._inputs.dataset import Dataset
from .._inputs.files import accessing, write_atomically
from .._reports.plan import Shard
from .._reports.report import Report
from .._reports.trial import Trial
from .._running.command import Command
from .._running.runner import Progress, evaluate, plan_for
from .._scoring.scorers import Scorer, exact_match, token_overlap
from .flags import Decision, Repeats, Trials

_BAD_REPLIES = {"invalid_json", "no_output", "unknown_field", "invalid_field"}
_REPLY = (
    'The candidate must print one JSON object, as in {"output": "yes"}, and send logs to stderr.\n'
    "It may add run_id, metadata, cost_usd, and input_tokens together with output_tokens."
)


def prepare_outputs(read: Sequence[str | None], output: str | None, decision: Decision) -> None:
    taken = {os.path.realpath(path) for path in read if path}
    written = {"output": output, "junit": decision.junit, "markdown": decision.markdown}
    for flag, given in written.items():
        if given is None:
            continue
        path = Path(os.path.realpath(given))
        with accessing(given):
            if os.path.exists(given) and not (path.is_file() or path.is_dir()):
                continue  # a device or a pipe
            if str(path) in taken:
                raise InvalidInput(f"--{flag} would overwrite {given}. Name another file.")
            taken.add(str(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir() or not os.access(path.parent, os.W_OK):
                raise InvalidInput(f"--{flag} cannot be written to {given}. Name a file.")


def run_trials(
    program: Sequence[str], args: Trials, repeats: Repeats, gates: Gates, baseline: Report | None
) -> Report:
    index, count = repeats.shard_index, repeats.shard_count
    if (index is None) != (count is None):
        raise InvalidInput("--shard-index and --shard-count go together. Give both.")
    shard = None if index is None or count is None else Shard(index, count)
    dataset = Dataset.load(args.dataset, name=args.dataset_name, version=args.dataset_version)
    command = Command(program, max_output_bytes=args.max_output_bytes, show_stderr=args.show_stderr)
    scorers = [_scorer(name) for name in args.scorer or ["exact"]]
    if args.score_threshold is not None:
        scorers = [replace(scorer, threshold=args.score_threshold) for scorer in scorers]
    version, timeout = args.candidate_version, args.timeout_ms / 1000
    samples, seed = repeats.samples, repeats.seed
    whole = plan_for(command, dataset, scorers, version, samples, seed, None, timeout)
    require_applicable(gates, whole, baseline)
    with _progress() as progress, _tracebacks() if args.show_stderr else nullcontext():
        work = evaluate(
            command,
            dataset,
            candidate_version=version,
            scorers=scorers,
            samples=samples,
            seed=seed,
            concurrency=args.concurrency,
            timeout=timeout,
            shard=shard,
            cache_dir=repeats.cache_dir,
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
    """Treat SIGTERM and SIGHUP as Ctrl-C. Candidates run in their own sessions and get neither."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    with suppress(NotImplementedError, RuntimeError):  # on Windows, or in another thread
        loop.add_signal_handler(signal.SIGTERM, task.cancel)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(signal.SIGHUP, task.cancel)
    return await work


@contextmanager
def _tracebacks() -> Iterator[None]:
    """Print scorers' tracebacks. The candidate's own stderr explains its failures."""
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


def publish(verdict: Verdict, args: Decision) -> Verdict:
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
    except BrokenPipeError:  # the pipe was closed; keep the exit code
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return verdict


def print_hints(report: Report, args: Trials, repeats: Repeats) -> None:
    sys.stderr.writelines(f"{hint}\n" for hint in _hints(report, args, repeats))


def _hints(report: Report, args: Trials, repeats: Repeats) -> Iterator[str]:
    """Suggest a fix for each kind of error, since a report only names the kind."""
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
    if (kinds or report.summary.scorer_errors) and repeats.cache_dir:
        yield "Errors are cached too. To run those trials again, use a new --candidate-version."
