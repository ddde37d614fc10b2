"""A run policy that comes between an effect and its handler."""

from collections.abc import Callable
from typing import Any

from runweave.core import JsonObject, Run

from .request import EffectCall, EffectRequest, Handler


class Interceptor:
    """A run policy that is called in place of each handler. Subclass it to watch or to stand in.

    It comes after the grant, the approval and the charge. No child run can lift it.
    """

    def stands_in(self, request: EffectRequest) -> bool:
        """Say whether the handler will be left out. The request then takes no store-wide key."""
        return False

    def end_wait(self, run: Run, kind: str, name: str) -> JsonObject | None:
        """End a `sleep` or the wait for a `signal` at once, or give None to let it wait.

        Give `{}` if its time is up, or else the `signal`'s id and its `value`. Neither is stored.
        """
        return None

    async def handle(
        self, run: Run, handler: Handler, validate: Callable[[Any], Any] | None, call: EffectCall
    ) -> Any:
        """Give the effect's output, or raise as a handler does. `validate` is that of `perform`."""
        return await handler(call)
