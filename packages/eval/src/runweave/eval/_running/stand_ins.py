"""Decides, for each call of a trial, whether it runs for real or what answers it instead."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from runweave.core import InvalidInput, JsonObject, RunweaveError, digest
from runweave.core.extend import Codec

from .._inputs.calls import Call, matches
from .._inputs.case import Case, read_names
from .._inputs.validation import require_name

NO_STAND_IN = "no_stand_in"


class RealWriteWarning(UserWarning):
    """An evaluation that has no stand-ins is about to let its target change the world."""

    @classmethod
    def about(cls, names: Iterable[str]) -> Self:
        """Make the warning for the calls of these names."""
        return cls(
            f"This evaluation runs {', '.join(names)} FOR REAL, which may write. Pass stand_ins= "
            "to answer such calls without running them, or real= to say that you mean it."
        )


@dataclass(frozen=True, slots=True)
class Rules:
    """What holds for every case. Where `guarded`, a write runs only if it is named as real."""

    stand_ins: Mapping[str, Any]
    real: tuple[str, ...]
    guarded: bool

    @classmethod
    def of(
        cls, stand_ins: Mapping[str, Any] | None, real: Iterable[str] | None, cases: Iterable[Case]
    ) -> Self:
        if not isinstance(stand_ins, Mapping | None):
            raise InvalidInput("stand_ins= takes results by name, as in {'refund': 'done'}.")
        names = read_names(real if isinstance(real, str) else list(real or ()), "The names in real")
        for name in stand_ins or ():
            require_name(name, "A stand-in's name")
            if name in names:
                raise InvalidInput(f"{name!r} both has a stand-in and is real. Choose one.")
        asked = any(c.recorded or c.stand_ins is not None or c.real is not None for c in cases)
        return cls(dict(stand_ins or {}), names, asked or (stand_ins, real) != (None, None))

    @property
    def digest(self) -> str | None:
        if not (self.stand_ins or self.real):
            return None
        shown = Codec.to_json(self.stand_ins, fallback=lambda v: getattr(v, "__qualname__", str(v)))
        return digest([shown, sorted(self.real)])[:32]


class StandIns:
    """The stand-ins of one trial. Those that fit alike are used in order, and the last repeats."""

    def __init__(self, rules: Rules, case: Case | None) -> None:
        self._rules, self._recorded = rules, bool(case and case.recorded)
        self._real = (*rules.real, *((case and case.real) or ()))
        self._patterns: list[Any] = list((case and case.stand_ins) or ())
        self._used: set[int] = set()
        self.guarded = rules.guarded

    def is_named_real(self, call: Call) -> bool:
        # `*` is for writes that a person has accepted, and does not open up a recording.
        return any(map(call.is_named, self._real)) or ("*" in self._real and not self._recorded)

    def is_real(self, call: Call) -> bool:
        """Say whether a call runs for real. If not, it has a stand-in or it stops the trial."""
        if any(map(call.is_named, self._real)):
            return True
        if self.find(call) is not None:
            return False
        return self.is_named_real(call) or not (
            self._recorded or (call.writes and self._rules.guarded)
        )

    def find(self, call: Call, *, use: bool = False) -> JsonObject | None:
        """Give the pattern that answers a call: the case's own, or else the evaluation's."""
        fitting = [i for i, pattern in enumerate(self._patterns) if matches(call, pattern)]
        if fitting:
            index = next((i for i in fitting if i not in self._used), fitting[-1])
            self._used |= {index} if use else set()
            found: JsonObject = self._patterns[index]
            return found
        wild = [pattern for pattern in self._patterns if pattern["name"] == "*"]
        shared = [{"name": name, "result": value} for name, value in self._rules.stand_ins.items()]
        named = [pattern for pattern in shared if call.is_named(pattern["name"])]
        wild += [pattern for pattern in shared if pattern["name"] == "*"]
        return next(iter(named + (wild if call.writes else [])), None)


def no_stand_in(call: Call) -> RunweaveError:
    return RunweaveError(
        f"No stand-in fits a call of {call.name}, so it did not run.", kind=NO_STAND_IN
    )
