"""A `ToolContext` for a test that calls a tool directly."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Self

from runweave.core import Capability, Grantable, Run
from runweave.core.extend import EffectId
from runweave.effect import Answer, EffectCall, EffectRequest
from runweave.tool import ToolContext

from ._scripted import ScriptExhausted


class ScriptedToolContext(ToolContext):
    """A context whose questions get `answers` in order, and whose steps just run.

    For a tool that works in `context.run`, enter it with `async with`. That run has `grant` and
    `state`, and no store.
    """

    def __init__(
        self,
        *,
        answers: Iterable[str] = (),
        key: str = "test/call-1",
        attempt: int = 1,
        grant: Iterable[Grantable] = (),
        state: Mapping[str, Any] | None = None,
    ) -> None:
        run, request = Run(name="test", grant=grant, state=state), EffectRequest(Capability("test"))
        id, cancellation = EffectId(run.ids()), run.cancellation.child()
        super().__init__(EffectCall(id, request, key, attempt, run.id, cancellation, run.ids), run)
        self._answers = deque(answers)
        self.questions: list[str] = []
        """What the tool has asked."""
        self.steps: list[str] = []
        """The names of the steps that it has begun."""

    async def __aenter__(self) -> Self:
        await self.run.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await self.run.__aexit__(*exception)

    async def ask(self, prompt: str, *, subject: str = "general", **details: Any) -> Answer:
        """Return the next answer, or raise `ScriptExhausted`."""
        self.questions.append(prompt)
        if not self._answers:
            raise ScriptExhausted(f"There is no answer for {prompt!r}. Add one to answers=.")
        return Answer(self._answers.popleft(), "test", datetime.now(UTC))

    async def step(self, name: str, work: Callable[[], Any]) -> Any:
        """Do the work, and return its result."""
        self.steps.append(name)
        result = work()
        return await result if inspect.isawaitable(result) else result
