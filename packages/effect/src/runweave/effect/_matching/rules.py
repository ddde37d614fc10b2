"""The run policies that bear on calls, looked up once and not for every call."""

from runweave.core import Capture, Run
from runweave.core.extend import Handover

from .._basics.interceptor import Interceptor
from .._basics.recovery import EffectGuard, Recomputation, Recovery
from .._replay.dry_run import DryRun
from .._replay.recording import Recording

_ASK_A_PERSON = Recovery()


class Rules:
    def __init__(self, run: Run) -> None:
        self.recovery = run.policy(Recovery) or _ASK_A_PERSON
        self.recomputation, self.handover = run.policy(Recomputation), run.policy(Handover)
        self.recording, self.dry_run = run.policy(Recording), run.policy(DryRun)
        self.guards, self.interceptors = run.policies(EffectGuard), run.policies(Interceptor)
        self.captures_content = (capture := run.policy(Capture)) is not None and capture.content
        self.are_routine = not (
            self.recomputation or self.recording or self.dry_run or self.guards or self.interceptors
        )
        """Whether none of them has a say before a call's first attempt."""


def recovery_of(run: Run) -> Recovery:
    return run._rules_of(Rules).recovery
