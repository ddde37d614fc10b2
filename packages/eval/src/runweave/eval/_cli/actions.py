"""What the subcommands do: check output paths, run the trials and print the decision."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from runweave.core import InvalidInput, RunOptions
from runweave.core.extend import block_on

from .._datasets.dataset import Dataset
from .._gating.gates import Gates, require_applicable
from .._gating.verdict import Verdict
from .._inputs.files import accessing, write_atomically
from .._reports.plan import Shard
from .._reports.report import Report
from .._reports.trial import Trial
from .._running.command import Command
from .._running.runner import Evaluation, Progress, choose_scorers
from .._running.stand_ins import NO_STAND_IN
from .flags import Decision, InProcess, Repeats, Trials
from .loading import Files, open_store, stand_in

_BAD_REPLIES = {"invalid_json", "no_output", "unknown_field", "invalid_field"}
_REPLY = (
    'The candidate must print one JSON object, as in {"output": "yes"}, and send logs to stderr.\n'
    "It may add run_id, metadata, calls, cost_usd, and input_tokens together with output_tokens."
)


def prepare_outputs(read: Sequence[str | None], output: str | None, decision: Decision) -> None:
    taken = {os.path.realpath(path) for path in read if path}
    written = {"output": output, "junit": decision.junit, "markdown": decision.markdown}
    written["html"] = decision.html
    for flag, given in written.items():
        if given is None:
            continue
        path = Path(os.path.realpath(given))
        with accessing(given):
            if os.path.exists(given) and not (path.is_file() or path.is_dir()):
                continue  # a device or a pipe
            if str(path) in taken:
                raise InvalidInput(f"--{flag} would overwrite {given}. Name another file.")
            if str(path.parent) in taken and path.suffix.lower() == ".json":
                raise InvalidInput(
                    f"{given} would be read as cases. Put --{flag} in another folder."
                )
            taken.add(str(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir() or not os.access(path.parent, os.W_OK):
                raise InvalidInput(f"--{flag} cannot be written to {given}. Name a file.")


def run_trials(
    program: Sequence[str],
    own: InProcess,
    args: Trials,
    repeats: Repeats,
    gates: Gates,
    baseline: Report | None,
) -> Report:
    index, count = repeats.shard_index, repeats.shard_count
    if (index is None) != (count is None):
        raise InvalidInput("--shard-index and --shard-count go together. Give both.")
    dataset = Dataset.load(args.dataset, name=args.dataset_name, version=args.dataset_version)
    files = Files()
    if own.target is None:
        limit = args.max_output_bytes
        target = Command(program, max_output_bytes=limit, show_stderr=args.show_stderr)
    else:
        target = files.target(own.target)
    given = [scorer for name in args.scorer for scorer in files.scorers(name)]
    scorers = choose_scorers(given if args.scorer else None, dataset.cases)
    if args.score_threshold is not None:
        scorers = [replace(scorer, threshold=args.score_threshold) for scorer in scorers]
    evaluation = Evaluation.of(
        target,
        dataset,
        scorers=scorers,
        stand_ins=None if own.target is None else dict(map(stand_in, own.stand_in)),
        real=own.real or None,
        tags=args.tag,
        skip_tags=args.skip_tag,
        candidate_version=args.candidate_version,
        samples=repeats.samples,
        seed=repeats.seed,
        shard=None if index is None or count is None else Shard(index, count),
        timeout=args.timeout_ms / 1000,
    )
    require_applicable(gates, replace(evaluation.plan, shard=None), baseline)
    store = None if own.store is None else open_store(own.store, create=True)

    async def work(progress: Progress | None) -> Report:
        async with store or nullcontext() as opened:
            options: RunOptions = {} if opened is None else {"store": opened}
            kept = args.cache_dir, not args.no_cache_outputs, args.retry_errors, args.keep_failures
            return await evaluation.run(options, args.concurrency, *kept, progress)

    logger = "runweave.eval" if own.target else "runweave.eval.scorer"  # a program has its stderr
    with _progress() as progress, _tracebacks(logger) if args.show_stderr else nullcontext():
        return block_on(lambda: _until_terminated(work(progress)))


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
def _tracebacks(logger: str) -> Iterator[None]:
    log, handler = logging.getLogger(logger), logging.StreamHandler()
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
    if args.html:
        write_atomically(args.html, verdict.to_html())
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


def print_hints(report: Report, args: Trials) -> None:
    sys.stderr.writelines(f"{hint}\n" for hint in _hints(report, args))


def _hints(report: Report, args: Trials) -> Iterator[str]:
    """Suggest a fix for each kind of error, since a report only names the kind."""
    kinds = {trial.error for trial in report.trials if trial.error}
    if kinds & _BAD_REPLIES:
        yield _REPLY
    if "timeout" in kinds:
        yield f"The candidate had {args.timeout_ms:,} ms. To allow more, raise --timeout-ms."
    if "output_too_large" in kinds:
        yield f"To allow more than {args.max_output_bytes:,} bytes, raise --max-output-bytes."
    if NO_STAND_IN in kinds and any(t.note and t.note.startswith("No") for t in report.trials):
        yield "To answer such a call, add --stand-in NAME=RESULT. To run it, add --real NAME."
    if "waiting" in kinds:
        yield 'A run waited for a person. Give its case answers, as in {"refund": "yes"}.'
    kinds -= {NO_STAND_IN, "waiting"}
    crashed = kinds - {*_BAD_REPLIES, "timeout", "output_too_large"}
    if (crashed or report.summary.scorer_errors) and not args.show_stderr:
        yield f"To see why {'the candidate' if crashed else 'a scorer'} failed, add --show-stderr."
    if kinds and args.cache_dir and not args.retry_errors:
        yield "Errors are cached too. To run just those trials again, add --retry-errors."
