"""Fixtures for the viewer in real Chromium, which `.ci/servers` installs, on each kind of store."""

import uuid
from contextlib import ExitStack, asynccontextmanager, closing

import asyncpg
import pytest

from runweave import ops
from runweave.core import new_key
from tests.cli.desk import in_a_thread
from tests.cli.histories import STORE
from tests.cli.viewer import serving

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
on_every_store = pytest.mark.parametrize(
    "location", ["sqlite", "postgres", "encrypted"], indirect=True
)


@pytest.fixture(scope="module")
def browser(server):
    program = server("chromium")
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=30_000)
        with closing(driver.chromium.launch(executable_path=program)) as browser:
            yield browser


@asynccontextmanager
async def own_schema(base):
    admin, schema = await asyncpg.connect(base), f"test_{uuid.uuid4().hex}"
    await admin.execute(f"CREATE SCHEMA {schema}")
    try:
        yield f"{base}{'&' if '?' in base else '?'}search_path={schema}"
    finally:
        await admin.execute(f"DROP SCHEMA {schema} CASCADE")
        await admin.close()


@pytest.fixture
def location(request, tmp_path, server, monkeypatch):
    """What `--store` is given. The key of an encrypted store is in the environment."""
    kind = getattr(request, "param", "sqlite")
    if kind == "encrypted":
        monkeypatch.setenv("RUNWEAVE_KEY", new_key())
    if kind != "postgres":
        yield str(tmp_path / STORE)
        return

    async def itself(url):
        return url

    base = server("postgres")
    with in_a_thread(lambda: own_schema(base)) as call:
        yield call(itself)


@pytest.fixture
def store(location):
    """Calls each `maker(store)` in a thread, since Playwright keeps an event loop in this one."""
    with in_a_thread(lambda: ops.open_store(location, create=True)) as call:
        call(lambda store: store.headers())
        yield lambda *makers: [call(maker) for maker in makers][-1]


@pytest.fixture
def visit(browser, store, location, tmp_path):
    """Open the viewer. The browser must report no error but a page's status, and no other host."""
    complaints = []
    with serving(tmp_path, "--store", location) as url, ExitStack() as pages:

        def visit(path="", **options):
            page = pages.enter_context(closing(browser.new_page(base_url=url, **options)))
            page.on(
                "console", lambda said: "/reply?" in said.location["url"] or complaints.append(said)
            )
            page.on("pageerror", complaints.append)
            page.on("dialog", complaints.append)
            page.on("request", lambda r: r.url.startswith(url) or complaints.append(r.url))
            page.goto(url + path)
            return page

        yield visit
    assert complaints == []


def link(page, name):
    return page.get_by_role("link", name=name).first


def press(page, name):
    page.get_by_role("button", name=name).first.click()
