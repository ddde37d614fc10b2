"""A store that reads another, and keeps all writes to itself."""

import asyncio
from collections.abc import Sequence
from typing import Any

from runweave.core import JsonObject, MemoryStore, Store
from runweave.core.store import Append, Header, Lease


class ScratchStore(MemoryStore):
    """Copies each stream from `source` when it is first used, with the rest of its execution."""

    def __init__(self, source: Store) -> None:
        super().__init__()
        self._source = source
        self._seen_streams: set[str] = set()
        self._seen_roots: set[str] = set()
        self._copying = asyncio.Lock()

    async def append(self, appends: Sequence[Append], *, lease: Lease | None = None) -> None:
        await self._fetch(*(append.stream for append in appends))
        await super().append(appends, lease=lease)

    async def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[JsonObject]:
        await self._fetch(stream)
        return await super().read(stream, start, limit)

    async def header(self, stream: str) -> Header | None:
        await self._fetch(stream)
        return await super().header(stream)

    async def headers(self, **filters: Any) -> list[Header]:
        async with self._copying:
            if (root := filters.get("root")) is not None:
                await self._copy_root(root)
            else:
                for header in reversed(await self._source.headers(**filters)):
                    await self._copy_stream(header.stream)
        return await super().headers(**filters)

    async def delete(
        self, streams: Sequence[str], *, upto: int | None = None, lease: Lease | None = None
    ) -> None:
        await self._fetch(*streams)
        await super().delete(streams, upto=upto, lease=lease)

    async def _fetch(self, *streams: str) -> None:
        async with self._copying:
            for stream in streams:
                await self._copy_stream(stream)

    async def _copy_stream(self, stream: str) -> None:
        if stream not in self._seen_streams:
            if (header := await self._source.header(stream)) and header.root is not None:
                await self._copy_root(header.root)
            elif header is not None:
                await self._copy([header])
            self._seen_streams.add(stream)

    async def _copy_root(self, root: str) -> None:
        if root not in self._seen_roots:
            await self._copy((await self._source.headers(root=root))[::-1])
            self._seen_roots.add(root)

    async def _copy(self, headers: list[Header]) -> None:
        """Read up to the lengths of one listing, so that a live run is copied as of one commit."""
        appends = [
            Append(
                header.stream,
                0,
                await self._source.read(header.stream, header.start, header.length - header.start),
                kind=header.kind,
                root=header.root,
                status=header.status,
                summary=header.summary,
                copy_of=header,
            )
            for header in headers
            if header.stream not in self._seen_streams
        ]
        await super().append(appends)
        self._seen_streams.update(append.stream for append in appends)
