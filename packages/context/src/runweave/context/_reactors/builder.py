"""Choosing which of a reactor's inputs fit in a prompt."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from pydantic import BaseModel

from runweave.core import InvalidInput

from .._context.artifact import Artifact, estimate_tokens
from .._context.context import Context, graph_of
from .._log.tracking import reads_of
from .reactor import Reactor


class ContextBuilder(Protocol):
    """Turns all that a reactor consumes into its `inputs`. Set it in `RuntimeResources`."""

    def build(
        self, context: Context, reactor: Reactor, candidates: Sequence[Artifact[Any]]
    ) -> Sequence[Artifact[Any]]:
        """Choose and order the inputs of one reactor run."""


class TokenBudgetContextBuilder:
    """Sorts by descending `rank_key`, by default last written first, and keeps what fits.

    `min_keep={T: n}` first reserves the best `n` of `T`. `exempt_types` cost nothing and are always
    kept. One other item is kept even if it is too large. What is dropped is journalled.
    By default an item costs one token for every four bytes of its JSON.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        *,
        token_counter: Callable[[str], int] = estimate_tokens,
        rank_key: Callable[[Artifact[Any]], Any] | None = None,
        render: Callable[[Artifact[Any]], str] | None = None,
        exempt_types: Iterable[type[BaseModel]] = (),
        min_keep: Mapping[type[BaseModel], int] | None = None,
    ) -> None:
        self._min_keep = dict(min_keep or {})
        if any(amount < 0 for amount in (max_tokens or 0, *self._min_keep.values())):
            raise InvalidInput("`max_tokens` and the counts in `min_keep` must be zero or more.")
        self.max_tokens = max_tokens
        self._count = token_counter
        self._rank = rank_key or (lambda a: (a._read().stamp.version, a._read().order))
        self._render = render or (lambda a: a._read().last.text.decode())
        self._exempt = tuple(exempt_types)

    def build(
        self, context: Context, reactor: Reactor, candidates: Sequence[Artifact[Any]]
    ) -> list[Artifact[Any]]:
        """Give the candidates that are kept, in rank order."""
        ranked = sorted(candidates, key=self._rank, reverse=True)
        if self.max_tokens is None:
            return ranked
        costly = [artifact for artifact in ranked if not artifact.is_a(self._exempt)]
        kept = {
            artifact.id: self._cost(artifact)
            for model, count in self._min_keep.items()
            for artifact in [a for a in costly if a.is_a(model)][:count]
        }
        total = sum(kept.values())
        for artifact in (a for a in costly if a.id not in kept):
            if total + (cost := self._cost(artifact)) > self.max_tokens and kept:
                break
            kept[artifact.id] = cost
            total += cost
        dropped = dict.fromkeys(artifact.id for artifact in costly if artifact.id not in kept)
        over, reads = max(0, total - self.max_tokens), reads_of(graph_of(context))
        if (dropped or over) and reads is not None and reads.run is not None:
            data = {"reactor": reactor.name, "dropped": list(dropped), "overshoot": over}
            reads.run.recorder.record("runweave.context/trimmed", data)
        return [artifact for artifact in ranked if artifact.id not in dropped]

    def _cost(self, artifact: Artifact[Any]) -> int:
        return self._count(self._render(artifact))
