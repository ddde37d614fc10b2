"""Golden runs: snapshots of a program's final context and prompts, for later comparison."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from runweave.context import Context, artifact_hash, context_hash
from runweave.core import (
    InvalidInput,
    InvalidPayload,
    MemoryStore,
    NotFound,
    Run,
    RunweaveError,
    Store,
    digest,
    execute,
)
from runweave.effect import replay
from runweave.model import Batches, CallContext, Model, ModelWrapper, Request

_FORMAT = 1
_SHOWN = 20


class GoldenMismatch(RunweaveError, AssertionError):
    """A run differs from its golden, or from a repeat of itself."""

    kind = "golden_mismatch"


@dataclass(frozen=True)
class GoldenRun:
    """Hashes of a context and, if there was a trace, of its prompts. It holds no content."""

    context_sha256: str
    artifacts: dict[str, tuple[str, str]]
    """The type and hash of each artifact, by id."""
    links: list[tuple[str, str, str]]
    prompt_hashes: list[str] | None = None
    """Sorted, so that the order in which calls were made does not matter."""

    @classmethod
    def capture(cls, context: Context, trace: Iterable[Request] | None = None) -> Self:
        """Take one. `trace` is a `PromptTrace`, or a scripted model's `requests`."""
        return cls(
            context_hash(context),
            {a.id: (a.type_name, artifact_hash(a)) for a in context.list_artifacts()},
            sorted((k.source_id, k.relation, k.target_id) for k in context.relations()),
            None if trace is None else sorted(map(_prompt_hash, trace)),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON that suits a diff."""
        text = json.dumps({"v": _FORMAT, **asdict(self)}, indent=1, sort_keys=True)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(f"{text}\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. Raises `NotFound` or `InvalidPayload`."""
        try:
            data = json.loads(Path(path).read_bytes())
            if data["v"] == _FORMAT:
                return TypeAdapter(cls).validate_python(data)
        except OSError as error:
            raise NotFound(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise InvalidPayload(f"{path} is not a golden run. Write it again.") from error
        raise InvalidPayload(f"{path} is a golden run of another format. Upgrade runweave-testkit.")


class PromptTrace(ModelWrapper):
    """A run policy that keeps every request to a model. Pass it as a golden run's `trace`."""

    def __init__(self) -> None:
        self._requests: list[Request] = []

    def __iter__(self) -> Iterator[Request]:
        return iter(self._requests)

    def model(self, model: Model) -> Model:
        """Return the model that records."""
        return _Recording(model, self._requests)


class _Recording:
    def __init__(self, model: Model, requests: list[Request]) -> None:
        self.info, self._model, self._requests = model.info, model, requests

    def generate(self, request: Request, context: CallContext) -> Batches:
        self._requests.append(replace(request, messages=list(request.messages)))
        return self._model.generate(request, context)


def _prompt_hash(request: Request) -> str:
    """Leave out what differs from run to run: call ids, and a limit that a budget may set."""
    data = request.to_json()
    data.pop("max_output_tokens", None)
    for message in data["messages"]:
        message["content"] = [
            {key: value for key, value in part.items() if key not in ("id", "call_id")}
            if isinstance(part, dict)
            else part
            for part in message["content"]
        ]
    return digest(data)


def assert_golden(
    context: Context,
    golden: GoldenRun | str | os.PathLike[str],
    *,
    trace: Iterable[Request] | None = None,
    update: bool = False,
) -> None:
    """Raise `GoldenMismatch`, naming the artifacts, links and first prompt that differ.

    `golden` may be the path of one. The file is written only with `update`; a missing one fails.
    """
    if isinstance(golden, GoldenRun):
        if update:
            raise InvalidInput("Only a golden file can be updated. Give its path.")
    elif update:
        GoldenRun.capture(context, trace).save(golden)
        return
    elif Path(golden).exists():
        golden = GoldenRun.load(golden)
    else:
        raise GoldenMismatch(f"There is no golden {golden}. Restore it, or pass update=True.")
    _require_same("The run differs from its golden:", GoldenRun.capture(context), golden, trace)


def _require_same(
    heading: str, now: GoldenRun, golden: GoldenRun, trace: Iterable[Request] | None = None
) -> None:
    faults = list(_differences(now, golden))
    if len(faults) > _SHOWN:
        faults[_SHOWN:] = [f"and {len(faults) - _SHOWN} more"]
    if golden.prompt_hashes is not None:
        faults += _prompt_difference(trace, golden.prompt_hashes)
    if faults:
        raise GoldenMismatch("\n- ".join([heading, *faults]))


def _differences(now: GoldenRun, golden: GoldenRun) -> Iterator[str]:
    for id in sorted(now.artifacts.keys() | golden.artifacts.keys()):
        new, old = now.artifacts.get(id), golden.artifacts.get(id)
        if new != old:
            how = "has changed" if new and old else "is new" if new else "is missing"
            yield f"the artifact {id!r} ({(new or golden.artifacts[id])[0]}) {how}"
    links = set(now.links)
    for link in sorted(links ^ set(golden.links)):
        yield f"the link {' '.join(link)} is {'new' if link in links else 'missing'}"
    same = (now.artifacts, now.links) == (golden.artifacts, golden.links)
    if same and now.context_sha256 != golden.context_sha256:
        yield "the context's hash has changed"


def _prompt_difference(trace: Iterable[Request] | None, hashes: Sequence[str]) -> list[str]:
    if trace is None:
        return ["the golden has prompts, so pass `trace=`"]
    unseen = Counter(hashes)
    for number, request in enumerate(trace, 1):
        if not unseen[hash := _prompt_hash(request)]:
            said = " / ".join(f"{m.role}: {m.text[:120]}" for m in request.messages[-3:])
            return [f"prompt {number} is new or has changed: {said!r}"]
        unseen[hash] -= 1
    return [f"{unseen.total()} prompt(s) were not sent"] if unseen.total() else []


async def assert_repeatable(
    build: Callable[[Run], Awaitable[Context]],
    *,
    recording: tuple[Store, str] | None = None,
    repeat: int = 2,
) -> GoldenRun:
    """Run `build(run)`, which gives its context, `repeat` times on a new store each.

    Gives what they all ended with, or raises `GoldenMismatch`, naming what differs. Its grant is
    what it declares with `needs`. `recording` is a store and the id of a finished run,
    which each repeat then replays: any other effect raises `runweave.effect.Diverged`.
    """
    if repeat < 2:
        raise InvalidInput(f"`repeat` must be 2 or more to compare anything, unlike {repeat}.")
    program = partial(execute, build, needs=getattr(build, "capabilities", ()))

    async def once() -> GoldenRun:
        if recording is None:
            outcome = await program(store=MemoryStore(), id="verify")
        elif (replayed := (await replay(*recording, program)).outcome) is not None:
            outcome = replayed
        else:
            raise InvalidInput(f"The run {recording[1]!r} did not reach its end. Resume it first.")
        return GoldenRun.capture(outcome.output)

    first = await once()
    for number in range(2, repeat + 1):
        _require_same(f"Repeat {number} differs from the first:", await once(), first)
    return first


class _Counter:
    sequential = True

    def __init__(self, start: int) -> None:
        self._numbers = itertools.count(start)

    def __call__(self, type_name: str) -> str:
        return f"{type_name.lower()}:{next(self._numbers)}"


def short_artifact_ids(start: int = 0) -> Callable[[str], str]:
    """Return an `id_factory` of ids such as `note:0`. A runtime with concurrency refuses it."""
    return _Counter(start)
