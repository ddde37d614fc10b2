"""The `Source` base class, and recorded reads that return the same after a restart."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import anyio
from pydantic import BaseModel

from runweave.context import Artifact, Handle, ProduceCall
from runweave.core import Capability, InvalidInput, Run, RunweaveError, digest
from runweave.core.extend import Codec, unwrap_lone_error
from runweave.effect import EffectCall, EffectRequest, perform
from runweave.tool import RUN_ENDING

from ._given import require_count

Scorer = Callable[[str, str], float]

_EXCERPT = 300
# Chinese and Japanese are written without spaces, so there each character counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")


class SourceError(RunweaveError):
    """A source could not be searched or read. The message names the file or page."""

    kind = "source_failed"
    retry = "safe"


class SourceRef(BaseModel):
    """Where something was found. The built-in sources put its `sha256` in `metadata`."""

    source_id: str
    locator: str
    score: float = 0.0
    title: str = ""
    excerpt: str = ""
    metadata: dict[str, Any] = {}
    query_id: str | None = None

    def stable_id(self) -> str:
        """Give an id that depends only on the source and the locator."""
        return digest([self.source_id, self.locator])[:16]


class Source(ABC):
    """Outside data with an origin. Write `resolve` and, if it can be searched, `search`.

    A reactor that reads one lists it among its `capabilities`.
    """

    preferred: bool = False
    """Whether its results go before those of other sources, whatever their scores."""
    content_type: ClassVar[Any] = Any
    """What `resolve` gives, so that it can be stored and read back. By default, plain JSON."""

    def __init__(self, source_id: str) -> None:
        self.source_id = source_id

    @property
    def capabilities(self) -> tuple[Capability]:
        """What a run must hold to read it."""
        return (Capability(self.source_id, kind="resource", effect="read_only"),)

    async def search(self, query: str, limit: int = 10) -> list[SourceRef]:
        """Give at most `limit` matches, best first and ties by locator."""
        return []

    @abstractmethod
    async def resolve(self, ref: SourceRef) -> Any:
        """Give the content that `ref` points to, as it is now, or raise."""


def words(text: str) -> set[str]:
    return set(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def word_match(query: str, text: str) -> float:
    """Give the share of the query's words that a text has. Long words count for more."""
    wanted = words(query)
    return sum(map(len, wanted & words(text))) / (sum(map(len, wanted)) or 1)


def found(source: Source, locator: str, text: str, score: float, passage: str) -> SourceRef:
    return SourceRef(
        source_id=source.source_id,
        locator=locator,
        score=round(score, 4),
        title=locator.rstrip("/").rpartition("/")[2],
        excerpt=" ".join(passage.split())[:_EXCERPT],
        metadata={"sha256": digest(text)},
    )


def match(source: Source, scorer: Scorer, query: str, locator: str, text: str) -> list[SourceRef]:
    if not (score := scorer(query, text)) > 0:
        return []
    wanted = words(query)
    line = max(text.split("\n"), key=lambda line: sum(map(len, wanted & words(line))))
    return [found(source, locator, text, score, line)]


def best(refs: Iterable[SourceRef], limit: int) -> list[SourceRef]:
    require_count("limit", limit)
    return sorted(refs, key=lambda ref: (-ref.score, ref.locator))[:limit]


class SearchResults(NamedTuple):
    """What `fan_out_sources` planned, best first, and why each source that failed did so."""

    refs: list[SourceRef]
    failed: dict[str, str]


async def fan_out_sources(
    call: ProduceCall, query: str, owner_id: str, limit: int = 5, *, partial: bool = False
) -> SearchResults:
    """Search all the resources' sources at once, and plan the best `limit` refs.

    Preferred sources go first. Each ref is linked `found_for` its owner, under an id that makes a
    repeat harmless. A source that fails raises, or with `partial` is named in the result.
    """
    require_count("limit", limit)
    sources: dict[str, Source] = call.context.resources.sources
    if not sources:
        raise InvalidInput("There is nothing to search. Pass RuntimeResources(sources=[...]).")
    results: dict[str, Any] = {}

    async def search(id: str) -> None:
        try:
            results[id] = await _search(call.run, sources[id], query, limit, partial)
        except SourceError as error:
            results[id] = error

    with unwrap_lone_error():
        async with anyio.create_task_group() as tasks:
            for id, source in sources.items():
                call.run.grant.require(*source.capabilities)
                tasks.start_soon(search, id)
    ranked, failed = list[tuple[bool, SourceRef]](), dict[str, str]()
    for id, source in sources.items():
        if isinstance(result := results[id], SourceError):
            raise result
        failed |= {id: result["error"]} if "error" in result else {}
        own = {"source_id": id, "query_id": owner_id}
        ranked += [(not source.preferred, SourceRef(**r | own)) for r in result.get("refs", ())]
    ranked.sort(key=lambda pair: (pair[0], -pair[1].score, pair[1].locator, pair[1].source_id))
    refs = [ref for _, ref in ranked[:limit]]
    for ref in refs:
        call.changes.create(ref, id=f"ref:{owner_id}:{ref.stable_id()}").link("found_for", owner_id)
    return SearchResults(refs, failed)


async def _search(run: Run, source: Source, query: str, limit: int, keep_error: bool) -> Any:
    async def search() -> Any:
        return {"refs": [ref.model_dump(mode="json") for ref in await source.search(query, limit)]}

    return await _read(run, source, {"search": query, "limit": limit}, search, keep_error)


async def materialize_doc(
    call: ProduceCall,
    ref_artifact: Artifact[SourceRef],
    doc_factory: Callable[[SourceRef, Any], BaseModel],
    relation: str = "materialized_from",
) -> Handle:
    """Resolve a ref, and plan `doc_factory(ref, content)` as one document linked to it.

    Raises `SourceError` if the source is unknown or fails.
    """
    ref = ref_artifact.data
    if (source := call.context.resources.get_source(ref.source_id)) is None:
        raise SourceError(f"There is no source {ref.source_id!r}. Add it to the resources.")
    codec = Codec(source.content_type, shown=True)

    async def resolve() -> Any:
        return codec.pack(await source.resolve(ref))

    content = await _read(call.run, source, {"resolve": ref.locator}, resolve)
    document = doc_factory(ref, codec.unpack(content))
    id = f"{type(document).__name__.lower()}:{ref_artifact.id.removeprefix('ref:')}"
    return call.changes.create(document, id=id).link(relation, ref_artifact)


async def _read(
    run: Run,
    source: Source,
    input: dict[str, Any],
    work: Callable[[], Awaitable[Any]],
    keep_error: bool = False,
) -> Any:
    name = run.unique(f"{source.source_id}-{digest(input)[:8]}")
    request = EffectRequest(source.capabilities[0], input, kind="tool", name=name, resumable=True)
    return (await perform(run, request, partial(_attempt, source, work, keep_error))).output


async def _attempt(
    source: Source, work: Callable[[], Awaitable[Any]], keep_error: bool, call: EffectCall
) -> Any:
    try:
        return await work()
    except RUN_ENDING:
        raise
    except Exception as error:
        cause = error.message if isinstance(error, RunweaveError) else f"{type(error).__name__}."
        message = f"The source {source.source_id!r} failed: {cause}"
        if keep_error:
            return {"error": message}
        raise SourceError(message) from error
