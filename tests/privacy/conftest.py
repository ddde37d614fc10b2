import pytest

from runweave import MemoryStore
from runweave.ops import open_store
from tests.cli.driver import cli
from tests.store_postgres.conftest import url

__all__ = ["cli", "url"]


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.live)])
def location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("url")
    return tmp_path / "runs.db" if request.param == "sqlite" else None


@pytest.fixture
async def plain(location):
    if location is None:
        yield MemoryStore()
    else:
        async with open_store(location, create=True, use_key="never") as store:
            yield store


async def everything(store):
    """Give all that a store which is not encrypted holds, as text."""
    return repr([(header, await store.read(header.stream)) for header in await store.headers()])


def files_of(path):
    return b"".join(
        file.read_bytes() for file in path.parent.glob(f"{path.name}*") if file.is_file()
    )
