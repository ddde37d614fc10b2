"""Keeps code that must act on nothing, as in a check or a replay, from writing to live stores.

Each store asks `refuse_write` before it writes, so no caller has to. What is refused goes by the
caller's context, so the rest of the application writes on. Python gives a task its maker's context,
but not a thread. So while a block is open, starting a thread or a pool's job hands the block on.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

Blocks = tuple["ReadOnly", ...]

INSIDE: ContextVar[Blocks] = ContextVar("runweave.read_only", default=())
_IS_RECONNECTING = ContextVar("runweave.reconnecting", default=False)
_OPEN: list["ReadOnly"] = []
_OPENING = threading.Lock()
_WRAPPED = ExitStack()


class ReadOnly:
    """A block in which a write to a store raises `PermissionError`, as it does in all it starts.

    A `MemoryStore` that is made inside it may be written to. With `only`, just that store is kept
    from writes, however it is opened. With `everywhere`, no thread may write to a durable store.
    """

    WHAT = "write to a store"
    ADVICE = "Move that into a tool, or skip it if `is_replaying(run)`."

    def __init__(self, *, only: object = None, everywhere: bool = False) -> None:
        from .encrypted import EncryptedStore

        self._only = only._store if isinstance(only, EncryptedStore) else only
        self._is_everywhere = everywhere
        self.has_refused = False
        """Whether any write was tried, even one whose error was caught."""

    def __enter__(self) -> Self:
        with _OPENING:
            if not _OPEN:
                _WRAPPED.enter_context(_threads_inheriting())
            _OPEN.append(self)
        self._token = INSIDE.set((*INSIDE.get(), self))
        return self

    def __exit__(self, *exc_info: object) -> None:
        with _OPENING:
            _OPEN.remove(self)
            if not _OPEN:
                _WRAPPED.close()
        INSIDE.reset(self._token)

    def _covers(self, store: object, made_inside: Blocks | None) -> bool:
        if made_inside is None:  # a durable store, whose `repr` says where it is
            return self._only is None or repr(self._only) == repr(store)
        if self._only is not None:
            return self._only is store
        return not self._is_everywhere and self not in made_inside

    @staticmethod
    @contextmanager
    def reconnecting() -> Iterator[None]:
        """Mark a connection as one that an open store needs to go on reading."""
        token = _IS_RECONNECTING.set(True)
        try:
            yield
        finally:
            _IS_RECONNECTING.reset(token)

    @staticmethod
    def is_reconnecting() -> bool:
        """Say whether the caller is inside `reconnecting`."""
        return _IS_RECONNECTING.get()


def refuse_write(store: object, made_inside: Blocks | None = None) -> None:
    """Raise if the caller may not write. A store in memory gives the blocks it was made inside."""
    if not (_OPEN or INSIDE.get()):
        return
    blocks = (*INSIDE.get(), *(block for block in _OPEN[:] if block._is_everywhere))
    if refusing := [block for block in blocks if block._covers(store, made_inside)]:
        for block in refusing:
            block.has_refused = True
        raise PermissionError(f"A replay may not {ReadOnly.WHAT}")


def _call_with(blocks: Blocks, is_reconnecting: bool, work: Callable[[], Any]) -> Any:
    inside, reconnecting = INSIDE.set(blocks), _IS_RECONNECTING.set(is_reconnecting)
    try:
        return work()
    finally:
        _IS_RECONNECTING.reset(reconnecting)
        INSIDE.reset(inside)


@contextmanager
def _threads_inheriting() -> Iterator[None]:
    from concurrent.futures import ThreadPoolExecutor

    real_start, real_submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start(thread: threading.Thread) -> None:
        if blocks := INSIDE.get():
            vars(thread)["run"] = partial(_call_with, blocks, False, thread.run)
        real_start(thread)

    def submit(pool: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        if not (INSIDE.get() or _IS_RECONNECTING.get()):
            return real_submit(pool, function, *args, **options)
        work = partial(function, *args, **options)
        job = partial(_call_with, INSIDE.get(), _IS_RECONNECTING.get(), work)
        # A thread that the pool starts for this job goes on to do other callers' too.
        return _call_with((), False, partial(real_submit, pool, job))

    wrappers = (
        (threading.Thread, "start", start, real_start),
        (ThreadPoolExecutor, "submit", submit, real_submit),
    )
    for owner, name, wrapper, _ in wrappers:
        setattr(owner, name, wrapper)
    try:
        yield
    finally:
        for owner, name, wrapper, real in wrappers:
            if getattr(owner, name) is wrapper:  # else another library has wrapped ours since
                setattr(owner, name, real)
