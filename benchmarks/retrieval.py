"""How well a search ranks, as nDCG@10 on the Cranfield collection.

It reads `cranfield/` (corpus.jsonl, queries.jsonl and qrels.tsv) from RUNWEAVE_TEST_DATA, and
downloads two small models. Each abstract is one file, and a file ranks where its best passage does.
"""

import argparse
import asyncio
import json
import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import fmean

from runweave.knowledge import Index, LocalEmbedder, LocalReranker
from runweave.recipes import FileSystemSource

DATA = Path(os.environ.get("RUNWEAVE_TEST_DATA", Path(__file__).parents[2] / "shared"), "cranfield")
Search = Callable[[str], Awaitable[list[str]]]


def texts_in(name: str) -> dict[str, str]:
    rows = map(json.loads, (DATA / name).read_text("utf-8").splitlines())
    return {row["_id"]: row["text"] for row in rows}


def relevant_files() -> dict[str, set[str]]:
    found = defaultdict(set)
    for question, document, grade in map(str.split, (DATA / "qrels.tsv").read_text().splitlines()):
        if grade == "1":
            found[question].add(f"{document}.txt")
    return found


def ndcg(ranked: list[str], relevant: set[str]) -> float:
    gains = [1 / math.log2(place + 2) for place in range(10)]
    got = sum(gain for gain, file in zip(gains, ranked, strict=False) if file in relevant)
    return got / sum(gains[: len(relevant)])


async def in_index(index: Index, query: str) -> list[str]:
    return list(dict.fromkeys(hit.path for hit in await index.search(query, 30)))


async def in_folder(folder: Path, query: str) -> list[str]:
    return [ref.locator for ref in await FileSystemSource(folder).search(query)]


async def measure(scratch: Path, quick: bool) -> None:
    (folder := scratch / "abstracts").mkdir(parents=True, exist_ok=True)
    for id, text in texts_in("corpus.jsonl").items():
        (folder / f"{id}.txt").write_text(text, "utf-8")
    questions = list(texts_in("queries.jsonl").items())[: 3 if quick else None]
    relevant = relevant_files()

    async def report(name: str, search: Search, target: float | None = None) -> None:
        score = fmean([ndcg(await search(text), relevant[id]) for id, text in questions])
        verdict = (
            "" if target is None else f"{target}: {'met' if score >= target else '**missed**'}"
        )
        print(f"| {name} | {score:.3f} | {verdict} |", flush=True)

    print(f"{len(questions)} questions.\n\n| Search | nDCG@10 | Target |\n|---|--:|---|")
    async with Index(scratch / "index.db") as index:
        await index.sync(folder)
        await report("`Index`, words alone", partial(in_index, index), 0.37)
    await report("`FileSystemSource`", partial(in_folder, folder), 0.37)
    if quick:
        return
    embedder = LocalEmbedder()
    async with Index(scratch / "index.db", embedder=embedder) as index:
        await index.sync(folder)
        await report("`Index`, fused with all-MiniLM-L6-v2", partial(in_index, index), 0.42)
    async with Index(scratch / "index.db", embedder=embedder, reranker=LocalReranker()) as index:
        await report("The same, reranked by ms-marco-MiniLM-L6-v2", partial(in_index, index))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="three questions, by words alone")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the vectors here")
    flags = parser.parse_args()
    if not DATA.is_dir():
        print("Skipped: no cranfield/ in the folder that RUNWEAVE_TEST_DATA names.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(flags.keep or Path(scratch), flags.quick))


if __name__ == "__main__":
    main()
