"""The viewer in real Chromium, which `.ci/servers` installs."""

import getpass
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.cli.driver import runweave
from tests.cli.histories import HOSTILE, STORE, done, doubt, plan, question, stored, support
from tests.cli.viewer import serving

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.live

AUDIT = Path(__file__).parents[2] / "examples" / "expense_audit.py"


@pytest.fixture
def visit(tmp_path, server):
    """Open the viewer of an empty store. The browser must report no error and no other host."""
    stored(lambda store: store.headers(), path=tmp_path / STORE)
    complaints = []
    with playwright.sync_playwright() as driver, serving(tmp_path) as url:
        browser = driver.chromium.launch(executable_path=server("chromium"))

        def visit(path="", **options):
            page = browser.new_page(base_url=url, **options)
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", complaints.append)
            page.on("dialog", complaints.append)
            page.on("request", lambda r: r.url.startswith(url) or complaints.append(r.url))
            page.goto(url + path)
            return page

        expect.set_options(timeout=30_000)
        yield visit
        browser.close()
    assert complaints == []


@pytest.fixture
def store(tmp_path):
    """`stored`, in a thread, since Playwright keeps an event loop running in this one."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda *makers: thread.submit(stored, *makers, path=tmp_path / STORE).result()


def link(page, name):
    return page.get_by_role("link", name=name).first


@pytest.mark.contract("O10", "O11", "O12")
def test_the_audit_goes_from_waiting_through_approval_to_a_findings_provenance(visit, tmp_path):
    audit = partial(runweave, "run", AUDIT, "--id", "march", "--json", cwd=tmp_path)
    page = visit()
    expect(page.get_by_text("No runs yet")).to_be_visible()

    assert audit().code == 3
    expect(page.get_by_role("row", name="march")).to_contain_text("waiting")
    link(page, "march").click()
    link(page, "Review").click()
    expect(page.get_by_role("heading", name="Send 4 notice(s)?")).to_be_visible()
    expect(page.get_by_role("row", name="Summit Laptops")).to_contain_text("1249.00")
    assert not (tmp_path / "audit-out" / "notices.jsonl").exists()
    page.get_by_role("button", name="Approve").click()
    link(page, "Open the run").click()
    expect(page.get_by_text("Run the program again")).to_be_visible()

    assert audit().json["result"]["notices_sent"] == 4
    expect(page.locator(".heading .badge")).to_have_text("completed")
    link(page, "Artifacts").click()
    link(page, "Finding").click()
    link(page, "duplicates:").click()
    expect(page.locator(".pair")).to_contain_text(f"approved by {getpass.getuser()}")
    link(page, "notify").click()
    expect(page.locator("#chosen")).to_contain_text("NORTHLINE RAIL")
    page.go_back()
    page.locator(".graph a", has_text="expenses.csv:6").click()
    expect(page.locator(".pair")).to_contain_text("Northline Rail")
    expect(page.locator(".graph a")).to_contain_text("duplicates:")


@pytest.mark.contract("O11", "O14")
def test_an_open_inbox_says_that_it_has_changed_and_stays_as_it_is(visit, store):
    store(partial(support, order=HOSTILE))
    page = visit("inbox")
    place = page.get_by_role("button", name="Approve").bounding_box()
    expect(page.locator(".bound")).to_contain_text(r"<script>alert(1)</script><img src=x>\x1b[2J")

    store(question)

    expect(page.get_by_text("The inbox has changed.")).to_be_visible()
    expect(page.get_by_role("article")).to_have_count(1)
    assert page.get_by_role("button", name="Approve").bounding_box() == place
    link(page, "Reload").click()
    expect(page.get_by_role("article")).to_have_count(2)


@pytest.mark.contract("O10", "O15")
def test_the_keyboard_reaches_a_call_and_keeps_its_place_through_updates(visit, store):
    store(support)
    page = visit()
    page.keyboard.press("j")
    store(done)
    expect(link(page, "done")).to_be_visible()
    expect(link(page, "ticket-77")).to_be_focused()

    with page.expect_navigation():
        page.keyboard.press("Enter")
    for key in ("j", "j", "j", "j", "j", "k", "Enter"):
        page.keyboard.press(key)

    expect(page.locator("#chosen")).to_contain_text("25.00")
    expect(link(page, "tool lookup")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#chosen")).to_have_count(0)


@pytest.mark.contract("O11", "O15")
def test_it_works_without_scripts(visit, store):
    store(question)
    page = visit(java_script_enabled=False)
    link(page, "Inbox").click()
    page.get_by_label("Your answer").fill("1 Quay")
    page.get_by_role("button", name="Answer").click()
    link(page, "Open the run").click()
    link(page, "Which address?").click()

    expect(page.locator("#chosen")).to_contain_text("1 Quay")
    assert store(question) == "1 Quay"


@pytest.mark.contract("O15")
def test_it_has_two_themes_and_fits_a_phone(visit, store):
    store(partial(support, id="x" * 100, order="y" * 300), doubt, plan)
    page, run = visit(viewport={"width": 360, "height": 700}), "?id=" + "x" * 100
    red = "parseInt(getComputedStyle(document.body).backgroundColor.slice(4))"
    assert page.evaluate(red) > 200
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(red) < 50

    paths = ["./", "inbox", f"run{run}&span=turn-1/call-1", f"transcript{run}", "context?id=plan"]
    for path in (*paths, "history?id=plan&version=4", "artifact?id=plan&artifact=hotel"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
