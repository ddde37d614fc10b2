"""Writes out the content of a trial that did not pass, for a report that is asked to keep it."""

import json
from typing import Any

from .._inputs.calls import Call, first_difference
from .._inputs.case import ABSENT, Case
from .._inputs.trajectory import Trajectory
from .._inputs.validation import well_formed
from .._reports.trial import Evidence, Trial

_MAX_TEXT = 20_000
_MAX_CALL = 2_000


def evidence_of(case: Case, trial: Trial, output: Any, seen: Trajectory | None) -> Evidence:
    calls, wanted = seen.calls if seen else (), case.calls
    difference = None if wanted is None else first_difference(calls, wanted)
    return Evidence(
        input=_text([case.input, *case.followups] if case.followups else case.input),
        expected=None if case.expected is ABSENT else _text(case.expected),
        output=_text(output) if trial.error is None else None,
        expected_calls=None if wanted is None else tuple(_asked(**call) for call in wanted),
        calls=tuple(map(_made, calls)),
        differs_at=difference[0] if difference else None,
    )


def _text(value: Any, most: int = _MAX_TEXT) -> str:
    text = well_formed(json.dumps(value, ensure_ascii=False))
    return text if len(text) <= most else f"{text[:most]}... ({len(text):,} characters)"


def _asked(name: str, arguments: Any = ABSENT) -> str:
    if isinstance(arguments, dict):
        shown = (f"{key}={_text(value, _MAX_CALL)}" for key, value in arguments.items())
        return well_formed(f"{name}({', '.join(shown)})")
    return name if arguments is ABSENT else f"{name}({_text(arguments, _MAX_CALL)})"


def _made(call: Call) -> str:
    result = _text(call.result, _MAX_CALL)
    ending = {"completed": result, "failed": f"failed: {result}"}.get(call.status, call.status)
    return f"{_asked(call.name, call.arguments)} -> {ending}"
