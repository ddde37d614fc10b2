"""The embedders' base class: post texts in batches, and check the vectors that come back."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, Unpack

from runweave.core import JsonObject
from runweave.model import InvalidRequest, ProtocolError

from ._endpoint import Endpoint, EndpointSettings, positive
from ._failures import vendor_error
from ._framing import parse, too_large


class EmbeddingAdapter(Endpoint):
    """An `Embedder` behind a wire protocol. It sends `batch_size` texts in each request."""

    _path: ClassVar[str]

    def __init__(
        self, name: str, *, batch_size: int = 64, **settings: Unpack[EndpointSettings]
    ) -> None:
        super().__init__(name, settings)
        if self._options.keys() & {"model", "input"}:
            raise InvalidRequest(f"The options 'model' and 'input' are set by {self} itself.")
        self._batch_size = min(positive(batch_size, "batch_size"), self._most_texts() or batch_size)

    def _most_texts(self) -> int | None:
        """Return the vendor's limit on a batch, if it has one."""
        return None

    def _encode(self, texts: list[str]) -> tuple[str, JsonObject]:
        """Return the path and body for one batch."""
        return self._path, {"model": self.name, "input": texts, **self._options}

    def _vectors(self, reply: JsonObject) -> list[Any]:
        """Return the vectors of one reply, in the order of their texts."""
        raise NotImplementedError

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Return one vector per text, in order and all of one length, or raise `ModelError`."""
        given = [] if isinstance(texts, str) else list(texts)
        if isinstance(texts, str) or not all(isinstance(text, str) for text in given):
            raise InvalidRequest("embed takes a list of strings. Put a lone text in a list.")
        vectors: list[list[float]] = []
        with self._labelling():
            for start in range(0, len(given), self._batch_size):
                batch = given[start : start + self._batch_size]
                async with self._post(*self._encode(batch), {}) as reply:
                    if (content := await reply.read_all(self._limit)) is None:
                        raise too_large(self._limit)
                    vectors += self._checked(parse(content), len(batch), vectors[:1])
        return vectors

    def _checked(self, reply: Any, wanted: int, earlier: list[list[float]]) -> list[list[float]]:
        if isinstance(reply, dict) and reply.get("error"):
            raise vendor_error(reply)
        with suppress(LookupError, TypeError, AttributeError, OverflowError):
            vectors = [[number + 0.0 for number in vector] for vector in self._vectors(reply)]
            sizes = {len(vector) for vector in earlier + vectors}
            if len(vectors) == wanted and len(sizes) == 1 and 0 not in sizes:
                return vectors
        raise ProtocolError(
            f"The reply does not hold {wanted} vectors of one length. Check that this is an "
            "embedding model."
        )
