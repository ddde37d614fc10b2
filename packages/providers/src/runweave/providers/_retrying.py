"""A connected model that tries again, as a router of one route does."""

from dataclasses import replace
from typing import Protocol, Self

from runweave.model import Batches, CallContext, InvalidRequest, Model, Request, Retry, Router


class _Adapter(Model, Protocol):
    async def aclose(self) -> None: ...


def as_retry(retries: object) -> Retry:
    """Read the setting `retries`. A number retries what the vendors' own SDKs do."""
    if isinstance(retries, Retry):
        return retries
    if type(retries) is not int or retries < 0:
        raise InvalidRequest("retries is a whole number, 0 or more, or a Retry.")
    return Retry(retries + 1, allow={"provider", "transport"})


class Retrying:
    """Keeps the adapter's name, so that a stored run resumes with retries turned on or off."""

    def __init__(self, adapter: _Adapter, retry: Retry) -> None:
        self._adapter = adapter
        self._router = Router(adapter.info.name, [adapter], retry=retry)
        self.info = replace(adapter.info, targets=(adapter.info,))

    def __str__(self) -> str:
        return str(self.info)

    def __repr__(self) -> str:
        return f"<Retrying {self._adapter!r}>"

    def generate(self, request: Request, context: CallContext) -> Batches:
        return self._router.generate(request, context)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._adapter.aclose()
