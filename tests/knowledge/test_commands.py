import shutil
import subprocess
import sys

import pytest

from runweave import InvalidInput
from runweave.knowledge import LocalEmbedder, LocalReranker
from tests.cli.driver import cli

__all__ = ["cli"]


@pytest.fixture
def handbook(cli, request):
    shutil.copytree(request.config.rootpath / "examples/handbook", "handbook")


@pytest.mark.contract("N25")
def test_index_and_search_from_the_shell(cli, handbook, tmp_path):
    assert "runweave index FOLDER" in cli("search", "hotel").err
    assert cli("index", "nowhere").code == cli("search").code == 2
    assert not (tmp_path / ".runweave").exists()
    (tmp_path / "handbook/bad.pdf").write_text("no")
    (tmp_path / "handbook/bell.txt").write_text("Ring \x1b[2J twice")

    done = cli("index", "handbook", "--label", "team=a")
    assert done.code == 0 and "9 of 9 files" in done.err
    assert "bad.pdf: it is damaged" in done.out and "Added 8 files" in done.out
    assert cli("index", "handbook", "--label", "team=a", "--json").json["unchanged"] == 8

    assert cli("search", "hotel", "limit in Paris").out.startswith("abroad.pdf, page 2 (1.00)\n")
    [hit] = cli("search", "E4711", "--label", "team=a", "--json").json
    assert (hit["path"], hit["locator"]) == ("machines.docx", "Machines > The juice press")
    assert r"\x1b[2J" in cli("search", "ring").out
    assert cli("search", "hotel", "--label", "team=b", "--json").json == []
    assert "Removed 9 files" in cli("index", "handbook", "--remove").out
    assert "Nothing matches" in cli("search", "hotel").err


@pytest.mark.live
@pytest.mark.contract("N23", "N25")
@pytest.mark.parametrize("embedder", ["local", "ollama:minilm"])
def test_a_search_uses_the_embedder_that_made_the_index(
    cli, handbook, embedder, server, monkeypatch
):
    monkeypatch.setenv("OLLAMA_HOST", server("ollama"))
    assert cli("index", "handbook", "--embedder", embedder, "--json").json["embedded"] > 10
    assert cli("index", "handbook", "--json").json["embedded"] == 0
    search = ("search", "refrigeration temperature", "--json")
    assert cli(*search).json[0]["path"] == "cold-store.txt"
    assert "cold-store.txt" not in cli(*search, "--embedder", "none").out
    if embedder == "local":
        [hit] = cli(
            "search", "Who can operate the forklift?", "--reranker", "local", "--limit", 1, "--json"
        ).json
        assert "licence" in hit["text"] and hit["score"] == 1  # first in both orders


@pytest.mark.live
@pytest.mark.contract("N23")
async def test_a_folder_in_onnx_gives_the_vectors_of_the_hubs_weights():
    from huggingface_hub import try_to_load_from_cache

    texts, name = ["A hotel in Paris", "", "x " * 900], "Xenova/all-MiniLM-L6-v2"
    await LocalEmbedder(name).embed(texts[:1])
    folder = try_to_load_from_cache(name, "tokenizer.json").removesuffix("tokenizer.json")
    ours, theirs = await LocalEmbedder().embed(texts), await LocalEmbedder(folder).embed(texts)
    assert ours == [pytest.approx(vector, abs=1e-3) for vector in theirs]
    with pytest.raises(InvalidInput, match="cross-encoder"):
        await LocalReranker(folder).rerank("a", ["b"])
    with pytest.raises(InvalidInput, match="no folder"):
        await LocalEmbedder("./no/such/folder").embed(["a"])


WITHOUT_LIBRARIES = """
import asyncio, sys
heavy = "numpy onnxruntime tokenizers huggingface_hub pypdfium2 docx python_calamine asyncpg bs4"
sys.modules.update(dict.fromkeys(heavy.split()))
from runweave.recipes import EmbeddingSource, FileSystemSource
from runweave.knowledge import Index, LocalEmbedder
assert not {"chardet", "markdown_it"} & sys.modules.keys()

class Lengths:
    async def embed(self, texts):
        return [[1, len(text)] for text in texts]

async def main():
    assert await FileSystemSource("handbook").search("hotel")
    assert await EmbeddingSource("handbook", embedder=Lengths()).search("hotel")
    async with Index("kb.db") as index:
        print((await index.sync("handbook")).problems["abroad.pdf"])
        print((await index.search("hotel"))[0].path)
    Index("kb.db", embedder=LocalEmbedder())

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.contract("N23")
def test_words_need_no_heavy_library_and_what_does_names_its_extra(cli, handbook):
    command = [sys.executable, "-c", WITHOUT_LIBRARIES]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == [
        "This needs pypdfium2. Install runweave[documents].",
        "travel.md",
    ]
    assert done.stderr.endswith("Install runweave[vectors].\n")
    assert "abroad.pdf" in cli("index", "handbook", "--index", "kb.db", "--json").json["changed"]
