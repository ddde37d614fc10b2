"""Fuses the rankings of one query into hits, and reranks them."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from runweave.model import ProtocolError

from .._databases.protocol import Database
from .._ranking.fusion import DEPTH, Ranking, exact_first, fuse, with_phrases
from .._ranking.vectors import Vectors
from .._ranking.words import is_code, query_phrases, query_terms
from .._values import Hit, Labels
from .scan import in_context

_RERANKED = 30


class Reranker(Protocol):
    """Judges how well each text answers a query, more closely than a search can afford to.

    Its order stands, unless it has `fused = True`: then that is fused by rank with the search's.
    """

    async def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return one score for each text, in order, and higher for a better one."""


async def find(
    db: Database,
    query: str,
    vector: "Vectors | None",
    labels: Labels,
    limit: int,
    reranker: Reranker | None,
    check_vectors: Callable[[], Awaitable[None]],
) -> list[Hit]:
    """Search. `check_vectors` is called if they have a say in which passage comes first."""
    depth = max(limit, DEPTH)
    words = await _by_words(db, query, labels, depth)
    meaning = [] if vector is None else await db.by_vector(vector, labels, depth)
    if meaning and not (words and words[0][0] == meaning[0][0]):
        await check_vectors()
    codes = [term for term in query_terms(query) if is_code(term)]
    exact = dict(await db.by_words(codes, labels, DEPTH)) if codes else {}
    scores = exact_first(fuse([words, meaning]), exact)
    hits = await _best(db, scores, labels, max(limit, _RERANKED) if reranker else limit)
    if reranker and hits:
        before = [(row, scores[row]) for row in hits] if getattr(reranker, "fused", False) else []
        scores = exact_first(fuse([before, await _reranked(reranker, query, hits)]), exact)
    order = sorted(hits, key=lambda row: -scores[row])
    return [replace(hits[row], score=round(scores[row], 6)) for row in order[:limit]]


async def _by_words(db: Database, query: str, labels: Labels, depth: int) -> Ranking:
    terms, phrases = query_terms(query), query_phrases(query)
    words = await db.by_words(terms, labels, depth) if terms else []
    if len(words) > 1 and phrases:
        return with_phrases(words, await db.by_phrases(phrases, labels, depth))
    return words


async def _best(
    db: Database, scores: Mapping[int, float], labels: Labels, limit: int
) -> dict[int, Hit]:
    if not scores:
        return {}
    lowest = sorted(scores.values(), reverse=True)[:limit][-1]
    found = await db.hits([row for row, score in scores.items() if score >= lowest])
    # Rows and labels are read in turn, and a sync may have relabelled a file between the two.
    allowed = (row for row, hit in found.items() if labels.items() <= hit.labels.items())
    order = sorted(allowed, key=lambda row: (-scores[row], found[row].path, row))
    return {row: found[row] for row in order[:limit]}


async def _reranked(reranker: Reranker, query: str, hits: Mapping[int, Hit]) -> Ranking:
    scores = await reranker.rerank(query, [in_context(hit) for hit in hits.values()])
    if len(scores) != len(hits) or not all(map(math.isfinite, scores)):
        raise ProtocolError(f"The reranker must give a number for each of {len(hits)} texts.")
    return sorted(zip(hits, scores, strict=True), key=lambda scored: -scored[1])
