"""A Chat Completions server that costs almost nothing, so that a client sets the pace.

A POST to `/CHUNKS/MILLISECONDS/...` waits that long and streams that many words, each an HTTP chunk
of its own. It prints its address, and serves until standard input closes.
"""

import asyncio
import json
import re
import sys
from contextlib import closing, suppress
from functools import cache

WORD = "word "
HEAD = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


@cache
def reply(chunks: int) -> bytes:
    def event(delta: dict[str, str], finish: str | None = None, **rest: object) -> str:
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return json.dumps({**head, "choices": [choice], **rest})

    usage = {"prompt_tokens": 10, "completion_tokens": chunks, "total_tokens": 10 + chunks}
    first, word = event({"role": "assistant", "content": ""}), event({"content": WORD})
    events = [first, *[word] * chunks, event({}, "stop", usage=usage), "[DONE]"]
    frames = [*(f"data: {data}\n\n" for data in events), ""]
    return (HEAD + "".join(f"{len(frame):x}\r\n{frame}\r\n" for frame in frames)).encode()


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
            chunks, pause = map(int, head.split(b"/")[1:3])
            await asyncio.sleep(pause / 1000)
            writer.write(reply(chunks))
            await writer.drain()


async def serve() -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
