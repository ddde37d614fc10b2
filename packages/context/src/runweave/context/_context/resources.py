"""The models, sources and other objects that producers share. They are never stored."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Generic, Protocol, TypeVar, cast, overload

import anyio

from runweave.core import InvalidInput

from .._errors import ResourceNotFound

T = TypeVar("T")
_GRACE = 5.0


class _Builder(Protocol):
    """A `ContextBuilder`, whose argument types are defined in the layers above this one."""

    def build(self, context: Any, reactor: Any, candidates: Any) -> Iterable[Any]: ...


class ResourceKey(Generic[T]):
    """A typed key, for when one class has several roles: `ResourceKey[Database]("replica")`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"ResourceKey({self.name!r})"


class RuntimeResources:
    """What producers need from outside, all of it optional. Other keywords go in `additional`.

    `sources` is a sequence of things with a `source_id`, or a map of them. An `id_factory` is given
    a type's name; one that has `sequential = True` is refused by a runtime with concurrency.
    """

    def __init__(
        self,
        *,
        llm: Any = None,
        embedder: Any = None,
        sources: Iterable[Any] | Mapping[str, Any] | None = None,
        context_builder: _Builder | None = None,
        verification_threshold: float | None = None,
        redactor: Any = None,
        id_factory: Callable[[str], str] | None = None,
        **additional: Any,
    ) -> None:
        self.llm = llm
        self.embedder = embedder
        self.sources = dict(sources) if isinstance(sources, Mapping) else _by_id(sources or ())
        self.context_builder = context_builder
        self.verification_threshold = verification_threshold
        self.redactor = redactor
        self.id_factory = id_factory
        self.additional = additional
        self._typed: dict[Any, Any] = {}
        self._closed: dict[int, object] = {}

    def get_source(self, id: str) -> Any:
        """Give the source with this id, or None."""
        return self.sources.get(id)

    def set(self, name: str, value: Any) -> None:
        """Keep a value in `additional`."""
        self.additional[name] = value

    def register(self, key: type[T] | ResourceKey[T], instance: T) -> T:
        """Keep an instance under a type or key, replacing any earlier one, and return it."""
        self._typed[key] = instance
        return instance

    @overload
    def get(self, key: str) -> Any: ...
    @overload
    def get(self, key: type[T] | ResourceKey[T]) -> T | None: ...
    def get(self, key: Any) -> Any:
        """Give what was set under a name or registered under a key, or None."""
        return (self.additional if isinstance(key, str) else self._typed).get(key)

    def has(self, key: str | type[Any] | ResourceKey[Any]) -> bool:
        """Say whether there is an entry under a name or key."""
        return key in (self.additional if isinstance(key, str) else self._typed)

    def require(self, key: type[T] | ResourceKey[T]) -> T:
        """Give what was registered under a key, or raise `ResourceNotFound`, a `LookupError`."""
        if not self.has(key):
            raise ResourceNotFound(
                f"No resource is registered under {getattr(key, '__name__', key)}. Call "
                "`resources.register(key, instance)` first."
            )
        return cast(T, self.get(key))

    @property
    def registered(self) -> list[Any]:
        """The keys given to `register`."""
        return list(self._typed)

    def typed_values(self) -> list[Any]:
        """Give the instances given to `register`."""
        return list(self._typed.values())

    async def aclose(self) -> None:
        """Close the model, embedder and sources, once each, even if one of them raises."""
        async with AsyncExitStack() as stack:
            for owned in reversed((self.llm, self.embedder, *self.sources.values())):
                close = getattr(owned, "aclose", None) or getattr(owned, "close", None)
                if close is not None and id(owned) not in self._closed:
                    self._closed[id(owned)] = owned
                    stack.push_async_callback(_call, close)

    @staticmethod
    @asynccontextmanager
    async def scope(
        factory: "Callable[[], RuntimeResources | Awaitable[RuntimeResources]]",
    ) -> "AsyncIterator[RuntimeResources]":
        """Build resources on entering an `async with` block, and close them however it ends."""
        resources: RuntimeResources = await _call(factory)
        try:
            yield resources
        finally:
            with anyio.move_on_after(_GRACE, shield=True):
                await resources.aclose()


def _by_id(sources: Iterable[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for source in sources:
        if found.setdefault(source.source_id, source) is not source:
            raise InvalidInput(
                f"Two sources have the id {source.source_id!r}. Give one another `source_id`."
            )
    return found


async def _call(function: Callable[[], Any]) -> Any:
    result = function()
    return await result if inspect.isawaitable(result) else result
