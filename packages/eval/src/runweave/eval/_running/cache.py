"""Finished trials on disk, one file each, so that a killed experiment resumes."""

import hashlib
import json
from pathlib import Path

from runweave.core import digest

from .._inputs.files import (
    StrPath,
    accessing,
    artifact,
    invalid_artifact,
    read_artifact,
    write_atomically,
)
from .._reports.plan import Plan, fingerprint
from .._reports.trial import Trial, read_trial


class TrialCache:
    def __init__(self, folder: StrPath, plan: Plan) -> None:
        self._plan, self._fingerprint = plan, fingerprint(plan)
        self._folder = Path(folder, self._fingerprint)
        with accessing(folder):
            self._folder.mkdir(parents=True, exist_ok=True)

    def _path(self, case_id: str, sample_index: int) -> Path:
        name = hashlib.sha256(case_id.encode()).hexdigest()
        return self._folder / str(sample_index) / f"{name}.json"

    def get(self, case_id: str, sample_index: int) -> Trial | None:
        """Return a finished trial. A bad entry raises, since a rerun could hide a failure."""
        path = self._path(case_id, sample_index)
        with accessing(path):
            if not path.exists():
                return None
        data = read_artifact(path, "trial")
        try:
            trial = read_trial(data.get("trial"), self._plan)
        except ValueError:
            raise invalid_artifact(path, "its trial is malformed") from None
        if (trial.case_id, trial.sample_index) != (case_id, sample_index):
            raise invalid_artifact(path, "it holds another trial")
        if data != self._entry(trial):
            raise invalid_artifact(path, "it was changed, or belongs to another experiment")
        return trial

    def put(self, trial: Trial) -> None:
        path = self._path(trial.case_id, trial.sample_index)
        write_atomically(path, json.dumps(self._entry(trial)))

    def _entry(self, trial: Trial) -> object:
        data = trial.to_json()
        return artifact("trial", fingerprint=self._fingerprint, digest=digest(data), trial=data)
