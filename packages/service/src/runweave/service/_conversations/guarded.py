"""A program whose input passes an agent's `on_input` before it is stored."""

from typing import Any

from runweave.agent import Agent, InputRefused
from runweave.agent.extend import Screened, guards_in, screen, screen_input
from runweave.core.extend import Codec

from .._jobs.submission import Submission
from .._rules.program import GUARDS, Program, Target


class GuardedProgram(Program):
    """Has the guards, if any, of an agent or of the agent with which a workflow begins."""

    def __init__(self, target: Target, name: str | None = None, *, typed: bool = True) -> None:
        self.is_agent = isinstance(target, Agent)
        self._guards = (
            guards_in(target.policies) if isinstance(target, Agent) else getattr(target, GUARDS, ())
        )
        self._takes_lists = self.is_agent and not typed
        self.is_guarded = bool(self._guards)
        super().__init__(target, name, typed=typed)

    async def screen(self, submission: Submission) -> Submission:
        if not self.awaits_guard(submission):
            return submission
        input = Codec.strip(submission.input)
        if isinstance(text := await screen_input(self._guards, input), Screened):
            return submission.screened(str(text))
        if self._takes_lists and isinstance(input, list) and all(type(x) is str for x in input):
            return submission.screened([await screen(self._guards, each) for each in input])
        raise InputRefused(f"{self.name!r} takes a text, or an object with a text as `input`.")

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, InputRefused)

    def load(self, submission: Submission) -> Any:
        if not submission.is_screened or (stored := submission.input) is None:
            return super().load(submission)
        return list(map(Screened, stored)) if isinstance(stored, list) else Screened(stored)
