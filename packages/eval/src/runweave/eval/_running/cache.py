"""Finished attempts on disk, one file each, so that the target is not run twice for a trial.

An entry is found by what the target depends on, and holds its output and trajectory. Its marks are
kept by what their scorer depends on, so a new scorer or reference needs no new attempt.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from runweave.core import JsonObject, digest

from .._inputs.case import Case, digest_without
from .._inputs.files import (
    StrPath,
    accessing,
    artifact,
    invalid_artifact,
    read_artifact,
    write_atomically,
)
from .._inputs.trajectory import Trajectory
from .._reports.plan import Plan
from .._reports.report import plan_json
from .._reports.trial import Mark, Trial, adapter, read_trial
from .trials import Attempted


@dataclass(frozen=True, slots=True)
class Entry:
    attempted: Attempted
    marks: dict[str, Mark]
    """By the digest of the scorer's settings and the whole case."""


class TrialCache:
    def __init__(self, folder: StrPath, plan: Plan, outputs: bool) -> None:
        """Without `outputs` an entry cannot be scored anew, so all that scoring uses is its key."""
        shared: list[object] = [
            plan.dataset.name,
            plan.candidate_version,
            plan.command,
            plan.stand_ins,
        ]
        shared += [] if outputs else [list(map(asdict, plan.scorers))]
        self._outputs = outputs
        self._plan, self._folder = plan, Path(folder, digest([*shared, plan.seed, plan.timeout]))
        whole = artifact("trial", plan=plan_json(plan) | {"samples": None}, schema_version=1)
        self._format_1 = Path(folder, digest(whole))
        with accessing(folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            if outputs:
                (self._folder / ".gitignore").write_text("*\n")

    def _path(self, case: Case, index: int) -> Path:
        name = digest_without(case, *(("expected", "calls", "metadata") if self._outputs else ()))
        return self._folder / str(index) / f"{name}.json"

    def _place(self, path: Path) -> str:
        return path.relative_to(self._folder.parent).as_posix()

    def _mark_keys(self, case: Case) -> dict[str, str]:
        whole = digest_without(case)
        return {s.name: digest([asdict(s), whole])[:32] for s in self._plan.scorers}

    def known_marks(self, case: Case, entry: Entry) -> dict[str, Mark]:
        """Give, by their scorers' names, the marks of an entry that still hold."""
        keys = self._mark_keys(case)
        return {name: entry.marks[key] for name, key in keys.items() if key in entry.marks}

    def get(self, case: Case, index: int) -> Entry | None:
        """Return a finished attempt. A bad entry raises, since a rerun could hide a failure."""
        with accessing(path := self._path(case, index)):
            if not path.exists():
                return self._get_format_1(case, index)
        data = read_artifact(path, "trial")
        held = data.get("entry")
        if data != artifact("trial", digest=digest([self._place(path), held]), entry=held):
            raise invalid_artifact(path, "it was changed, or belongs to another trial")
        assert isinstance(held, dict)
        seen = held["trajectory"] and Trajectory.from_json(held["trajectory"])
        attempted = Attempted(adapter(Trial).validate_python(held["trial"]), held["output"], seen)
        return Entry(attempted, {key: Mark(**mark) for key, mark in held["marks"].items()})

    def _get_format_1(self, case: Case, index: int) -> Entry | None:
        """Read a whole trial, which was kept for one dataset and set of scorers, with no output."""
        path = self._format_1 / str(index) / f"{hashlib.sha256(case.id.encode()).hexdigest()}.json"
        if not path.exists():
            return None
        data = read_artifact(path, "trial")
        try:
            trial = read_trial(data.get("trial"), self._plan)
        except ValueError:
            raise invalid_artifact(path, "its trial is malformed") from None
        found = data.get("fingerprint"), data.get("digest"), trial.case_id, trial.sample_index
        if found != (self._format_1.name, digest(trial.to_json()), case.id, index):
            raise invalid_artifact(path, "it was changed, or belongs to another trial")
        keys = self._mark_keys(case)
        marks = {keys[mark.scorer]: mark for mark in trial.scores}
        return Entry(Attempted(replace(trial, scores=())), marks)

    def put(self, case: Case, entry: Entry, marks: tuple[Mark, ...] = ()) -> None:
        """Keep an entry, with `marks` beside those that it has."""
        done, keys = entry.attempted, self._mark_keys(case)
        if not self._outputs:
            if not marks and done.trial.error is None:
                return  # its scoring was interrupted
            done = Attempted(done.trial)
        every = entry.marks | {keys[mark.scorer]: mark for mark in marks}
        held: JsonObject = {
            "trial": done.trial.to_json(),
            "output": done.output,
            "trajectory": done.trajectory and done.trajectory.to_json(),
            "marks": {key: mark.to_json() for key, mark in every.items()},
        }
        path = self._path(case, done.trial.sample_index)
        data = artifact("trial", digest=digest([self._place(path), held]), entry=held)
        write_atomically(path, json.dumps(data))
