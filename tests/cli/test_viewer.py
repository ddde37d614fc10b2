"""The viewer's pages and guards, over HTTP and so with no script."""

import asyncio
import socket
import sqlite3
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from urllib.parse import urljoin, urlsplit

import httpx
import pytest
from bs4 import BeautifulSoup

from runweave import Agent, Budget, MemoryStore, Run, execute, ops
from runweave.cli._ui._app import make_app
from runweave.context import Context, Runtime, Session, SessionStore
from runweave.core import Append, set_account
from runweave.effect import Inbox, ask
from runweave.service import Service
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ManualClock, ScriptedModel
from tests.cli.histories import (
    HOSTILE,
    STORE,
    Line,
    done,
    doubt,
    fulfil,
    plan,
    question,
    stale,
    stored,
    support,
)
from tests.cli.viewer import serving

ODD = "a/../b?c=<i>&#"


class Viewer:
    def __init__(self, folder, client):
        self.folder, self.client, self.url = folder, client, str(client.base_url)
        self.origin = f"http://{urlsplit(self.url).netloc}"

    def store(self, *makers):
        return stored(*makers, path=self.folder / STORE)

    def page(self, path, /, status=200, **parameters):
        response = self.client.get(path, params=parameters or None)
        assert response.status_code == status, response.text
        return BeautifulSoup(response.text, "html.parser")

    def follow(self, page, words):
        link = next(a for a in page.select("main a") if words in text(a))
        return self.page(link["href"])

    def form(self, run, button):
        (found,) = [b for b in self.page("inbox", run=run).select("button") if b.text == button]
        return found.find_parent("form")["action"], {"choice": found["value"]}

    def submit(self, form, words=""):
        action, fields = form
        data, headers = fields | {"text": words}, {"Origin": self.origin}
        return self.client.post(action, data=data, headers=headers)

    def answers(self, run):
        return [answer.text for _, answer in self.store(lambda store: Inbox(store).answers(run))]

    def dump(self):
        with closing(sqlite3.connect(self.folder / STORE)) as database:
            return list(database.iterdump())


def text(element):
    return " ".join(element.get_text(" ").split())


def texts(page, selector):
    return [text(element) for element in page.select(selector)]


async def hostile(store):
    await support(store, ODD, order=HOSTILE, prompt=HOSTILE)
    await question(store, "hostile", HOSTILE)
    context = Context()
    context.create(Line(text="first"), id=ODD)
    context.update(ODD, Line(text=HOSTILE, cost={HOSTILE: 1}))
    context.link(ODD, "<script>", "nowhere")
    await SessionStore(store).save_session("<script>", context)


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    stored(support, fulfil, plan, stale, doubt, hostile, path=folder / STORE)
    with serving(folder) as url, httpx.Client(base_url=url, trust_env=False) as client:
        yield Viewer(folder, client)


@pytest.mark.slow
@pytest.mark.contract("O13", "O14", "O15")
def test_every_link_leads_to_an_inert_page_and_none_changes_the_store(viewer):
    before, token = viewer.dump(), viewer.url.split("/")[-2]
    queue, spelled = ["./"], set()
    for path in queue:
        response = viewer.client.get(path)
        policy = response.headers["content-security-policy"]
        assert response.status_code == 200, path
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert not any(word in policy for word in ("unsafe", "http", "*", "data:"))
        assert not any(word in response.text for word in ("\x1b", "\x07", "\u202e", token))
        if path.startswith(("static/", "decisions.csv")):
            continue
        page = BeautifulSoup(response.text, "html.parser")
        assert not page.select("main script, main img, main i, style, [style]"), path
        if r"<script>alert(1)</script><img src=x>\x1b[2J" in page.get_text():
            spelled.add(path.partition("?")[0])
        for element in page.select("[href], [src]"):
            link = (element.get("href") or element.get("src", "")).partition("#")[0]
            assert not urlsplit(link).scheme and not link.startswith("/")
            queue += [link] if link and link not in queue else []

    assert spelled >= {"run", "transcript", "inbox", "context", "history", "artifact"}
    assert viewer.dump() == before


@pytest.mark.contract("O13", "O14")
def test_a_request_without_the_token_or_from_elsewhere_is_refused(viewer):
    action, fields = viewer.form("ticket-77", "Approve")
    port, ours = urlsplit(viewer.url).port, {"Origin": viewer.origin}
    get, post = viewer.client.get, partial(viewer.client.post, data=fields)
    refused = [
        get(f"{viewer.origin}/"),
        get(f"{viewer.origin}/static/viewer.css"),
        get(f"{viewer.origin}/é/"),
        get(viewer.url[:-2] + "/"),
        get(viewer.url[:-1] + "x/"),
        get("./", headers={"Host": f"other.example:{port}"}),
        get("./", headers={"Host": "127.0.0.1"}),
        get("./", headers={"Origin": "http://other.example"}),
        post(f"{viewer.origin}/{action}", headers=ours),
        post(action),
        post(action, headers={"Origin": "null"}),
        post(action, headers={"Origin": "http://127.0.0.1"}),
    ]

    assert [response.status_code for response in refused] == [403] * len(refused)
    assert all("default-src 'none'" in r.headers["content-security-policy"] for r in refused)
    assert get(f"{action}&choice=approve").status_code == 405
    assert viewer.answers("ticket-77") == []
    assert urlsplit(viewer.url).hostname == "127.0.0.1"
    assert get("./", headers={"Host": f"localhost:{port}"}).status_code == 200
    assert get(viewer.url[:-1], follow_redirects=True).url == viewer.url


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
@pytest.mark.contract("O13")
def test_it_holds_its_port_on_one_address_only(viewer):
    port = urlsplit(viewer.url).port
    with socket.create_server(("127.0.0.2", port)) as beside:
        assert beside.getsockname()[1] == port


@pytest.mark.contract("O10")
def test_a_run_shows_its_waterfall_budget_calls_and_transcripts(viewer):
    run = viewer.follow(viewer.page("./"), "ticket-77")

    assert texts(run, ".span")[:5] == [
        "agent support waiting",
        "turn 1",
        "model scripted:model",
        "tool lookup",
        "tool lookup failed",
    ]
    assert len(run.select(".track .bar")) == len(run.select(".span"))
    assert {"Tokens 480 of 20,000", "Cost $0.0120", "Turns 4 of 10"} <= {*texts(run, ".meters div")}
    assert "Input order 7 Output order 7 paid 25.00" in text(viewer.follow(run, "tool lookup"))
    assert "There is no order 404." in text(viewer.follow(run, "lookup failed"))
    said = viewer.follow(viewer.follow(run, "model"), "The transcript of support")
    assert texts(said, ".message")[:2] == ["System Be brief.", "User Refund order 7"]
    assert "No sign of fraud." in texts(viewer.follow(said, "fraud"), ".message")[-1]


@pytest.mark.contract("O11")
@pytest.mark.parametrize(
    ("button", "words", "answer"),
    [("Approve", "", "yes"), ("Refuse", "", "no"), ("Refuse", "yes", "no: yes")],
)
def test_an_approval_shows_its_arguments_and_the_first_decision_stands(
    viewer, button, words, answer
):
    viewer.store(partial(support, id=(id := f"{button}-{words}")))
    assert texts(viewer.page("inbox", run=id), ".bound") == ["order 7 amount 25.00"]
    form, other = (viewer.form(id, b) for b in (button, *{"Approve", "Refuse"} - {button}))

    receipt = viewer.submit(form, words)

    assert (receipt.status_code, "<form" in receipt.text) == (200, False)
    assert viewer.submit(form, words).status_code == 200
    assert viewer.submit(other).status_code == 409
    assert viewer.answers(id) == [answer]


@pytest.mark.contract("O11")
def test_a_question_is_answered_and_a_doubt_settled(viewer):
    asks, happened, retried = (
        partial(question, id="q"),
        partial(doubt, id="d1"),
        partial(doubt, id="d2"),
    )
    viewer.store(asks, happened, retried, partial(doubt, id="d3"))
    again = viewer.form("d2", "It did not: try again")

    assert viewer.submit(viewer.form("q", "Answer"), " ").status_code == 400
    assert viewer.submit(viewer.form("d1", "It happened"), "{oops").status_code == 400
    viewer.submit(viewer.form("q", "Answer"), "1 Quay\r\nZürich")
    viewer.submit(viewer.form("d1", "It happened"), '"sent"')
    viewer.submit(again)
    viewer.submit(viewer.form("d3", "It failed: give up"))

    assert viewer.store(asks) == "1 Quay\nZürich"
    assert viewer.store(happened) == "sent"
    assert "Nothing waits" in text(viewer.page("inbox", run="d3"))
    viewer.store(retried)
    assert "2 attempts" in text(viewer.follow(viewer.page("run", id="d2"), "notify"))


@pytest.mark.contract("O12")
def test_a_context_shows_artifacts_versions_branches_and_what_is_stale(viewer):
    session = viewer.follow(viewer.page("sessions"), "plan")

    assert texts(session, "[data-row]") == ["hotel"]
    assert texts(viewer.follow(session, "Branch cheaper"), "[data-row]") == ["hotel", "bus"]
    assert "cost.night 120 140" in text(viewer.follow(session, "hotel"))
    history = viewer.follow(session, "History")
    assert "removed taxi" in text(viewer.follow(history, "Version 5"))
    everything = viewer.page("context", id="stale")
    assert texts(everything, "td.id") == ["price", "total stale"]
    assert texts(viewer.follow(everything, "Stale"), "[data-row]") == ["total"]
    assert texts(viewer.page("context", id="stale", q="PRICE"), "[data-row]") == ["price"]
    assert "price" in text(viewer.follow(everything, "total").select_one(".graph a"))
    assert "total" in text(viewer.follow(everything, "price").select_one(".graph a"))


@pytest.mark.contract("O12")
def test_a_graph_is_bounded_and_follows_a_context_that_changes(viewer):
    async def grow(store, size):
        async with Run(store=store, id="web") as run:
            session = await Session.of(run)
            for n in range(size):
                session.context.create(Line(text=str(n)), id=f"n{n}")
                session.context.link("n0", "uses", f"n{n}")
                session.context.link(f"n{n}", "cites", "n0")
            await Runtime(session.context, [], session=session).run()

    for size, nodes in ((3, 5), (120, 17)):
        viewer.store(partial(grow, size=size))
        page = viewer.page("artifact", id="web", artifact="n0")
        assert len(page.select(".graph .node")) == nodes

    assert "222 more are not drawn" in text(page)
    assert "101–120 of 120" in text(viewer.follow(viewer.page("context", id="web"), "Last"))


@pytest.mark.contract("O10")
def test_runs_are_paged_and_filtered(viewer):
    viewer.store(lambda store: asyncio.gather(*(done(store, f"r{n}") for n in range(60))))
    first = viewer.page("./?status=completed")
    pages = [texts(page, "[data-row]") for page in (first, viewer.follow(first, "Older"))]

    assert len(pages[0]) == 50
    assert sorted(id for page in pages for id in page if id[0] == "r") == sorted(
        f"r{n}" for n in range(60)
    )
    assert "ticket-77" not in pages[1]
    assert "No cancelled runs" in text(viewer.follow(first, "Cancelled"))


@pytest.mark.slow
@pytest.mark.contract("O102", "O111")
async def test_each_filter_narrows_runs_items_decisions_and_conversations():
    store = MemoryStore(clock=(clock := ManualClock(datetime(2083, 1, 10, tzinfo=UTC).timestamp())))
    for name in ("first", "second"):
        await set_account(store, name, Budget())
        agent = Agent(name, ScriptedModel(respond=lambda _: "Hi."))
        own = {"account": name, "labels": {"shop": name}}
        async with Service(store, [agent], poll=0.01) as service, asyncio.timeout(60):
            chat = service.conversation(agent, f"case-of-{name}", **own)
            await chat.reply(await chat.send("Hi"))
        work = partial(execute, two_questions, name, store=store, id=f"case-of-{name}", clock=clock)
        await Inbox(store).answer((await work(**own)).inbox[0].id, "Here")
        await work()
        clock.advance(10 * 86_400)
    first = {"label": "shop=first", "account": "first", "program": "first", "until": "2083-01-15"}
    narrowed = [({key: value}, ["first"]) for key, value in first.items()]
    transport = httpx.ASGITransport(make_app(store, "runs.db"))
    async with httpx.AsyncClient(transport=transport, base_url="http://viewer") as client:

        async def shown(path, **query):
            page = BeautifulSoup((await client.get(path, params=query)).text, "html.parser")
            return [name for name in ("first", "second") if f"case-of-{name}" in text(page)]

        for query, wanted in [*narrowed, ({"since": "2083-01-15"}, ["second"])]:
            for path in ("/", "/inbox", "/decisions", "/conversations"):
                assert await shown(path, **query) == wanted, (path, query)
            assert await shown("/", q=" CASE-OF ", **query) == wanted
            assert await shown("/", q="nobody", **query) == []


async def two_questions(run):
    for name in "ab":
        await ask(run, name, "Where?")


@pytest.mark.slow
@pytest.mark.contract("O13")
def test_the_process_counts_the_runs_that_a_page_could_not(tmp_path):
    def is_whole():
        return stored(partial(ops.overview, update=False), path=tmp_path / STORE).is_whole

    for ids, expected in ((range(200), True), ([200], False)):
        makers = [partial(done, id=str(id)) for id in ids]
        stored(*makers, path=tmp_path / STORE)
        assert is_whole() == expected
    with serving(tmp_path):
        deadline = time.monotonic() + 60
        while not is_whole():
            assert time.monotonic() < deadline


@pytest.mark.contract("O16")
def test_the_list_and_a_run_open_without_reading_runs_that_they_do_not_show(viewer):
    async def spoil(store):
        await store.append([Append("run:unreadable", 0, [{}], kind="run", summary={"v": 99})])
        await asyncio.gather(*(done(store, f"newer-{n}") for n in range(51)))

    viewer.store(spoil)
    try:
        first = viewer.page("./")
        assert len(first.select("[data-row]")) == 50
        assert "completed" in text(viewer.follow(first, "newer-"))
        assert "Upgrade" in text(viewer.page(first.select_one("[rel=next]")["href"], status=500))
    finally:
        viewer.store(lambda store: store.delete(["run:unreadable"]))


@pytest.mark.slow
@pytest.mark.contract("O16")
async def test_the_database_does_no_more_work_for_a_page_when_it_holds_more_runs(
    tmp_path, monkeypatch
):
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 10)
        return connection

    async def work_with(store, numbers):
        await asyncio.gather(*(done(store, f"run-{n}") for n in numbers))
        transport, work = httpx.ASGITransport(make_app(store, "runs.db")), []
        async with httpx.AsyncClient(transport=transport, base_url="http://viewer") as client:
            for page in ("/", "/?status=completed", "/?status=failed", "/run?id=run-0"):
                steps.clear()
                assert (await client.get(page)).status_code == 200
                work.append(len(steps))
        return work

    monkeypatch.setattr(sqlite3, "connect", counting)
    async with SqliteStore(tmp_path / "runs.db") as store:
        few, many = await work_with(store, range(60)), await work_with(store, range(60, 240))
    assert min(few) > 0
    assert many == pytest.approx(few, rel=0.2, abs=3)


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("run?id=nobody", 404, "'nobody'"),
        ("run?id=%00%ff", 404, "Check the id"),
        ("run", 400, "lacks its 'id'"),
        ("./?before=-1", 400, "whole number"),
        ("./?status=lost", 400, "waiting"),
        ("history?id=plan&version=99", 400, "versions 0 to 5"),
        ("artifact?id=plan&artifact=tram", 404, "'tram'"),
        ("./?label=customer", 400, "KEY=VALUE"),
        ("inbox?since=31.03.2026", 400, "2026-03-31"),
        ("decisions?since=2026-04-01&until=2026-03-01", 400, "after the last"),
        ("decisions.csv?action=lost", 400, "approved"),
        ("overview?days=0", 400, "7, 14"),
        ("conversation?key=none", 404, "no such conversation"),
        ("context?session=none", 404, "no session 'none'"),
        ("context?id=plan&branch=dearer", 404, "'dearer'"),
        ("nowhere", 404, "no such page"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(viewer, path, status, words):
    assert words in text(viewer.page(path, status=status))


@pytest.mark.parametrize("path", ["no/such/page", "static/none.css", "no%2Fpage"])
def test_the_page_for_a_nested_address_keeps_its_style_and_links(viewer, path):
    for element in viewer.page(path, status=404).select("link, script, img, header a, main a"):
        link = urljoin(viewer.url + path, element.get("href") or element["src"])
        assert viewer.client.get(link).status_code == 200, link


@pytest.mark.contract("O14")
def test_text_hidden_in_variation_selectors_is_spelled_out(viewer):
    search = viewer.page("context", id="plan", q="a\U000e0158\ufff9")

    assert search.select_one("[name=q]")["value"] == r"a\U000e0158\ufff9"


@pytest.mark.contract("O1", "O15")
def test_the_command_says_why_it_cannot_start(cli, monkeypatch):
    assert "no store at" in cli("ui").err
    stored(done)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in cli("ui", "--port", taken.getsockname()[1]).err
    assert cli("ui", "--port", 70000).code == 2
    assert "Example:\n  runweave ui --store" in cli("ui", "--help").out
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "runweave[ui]" in cli("ui").err


@pytest.mark.contract("O117")
@pytest.mark.parametrize("path", ["", "inbox", "decisions", "conversations"])
def test_a_filter_names_an_unknown_account(viewer, path):
    page = viewer.page(path, status=400, account="acne")

    assert texts(page, "[role=alert]") == ["There is no account 'acne' in this store."]


@pytest.mark.contract("S39")
def test_a_doubt_s_card_asks_for_a_result_that_cannot_be_none(viewer):
    viewer.store(partial(doubt, id="d"))
    assert "which the program needs if it happened: text" in text(viewer.page("inbox"))
