"""Conversations, the inbox and runs over HTTP."""

import subprocess
import sys
from typing import Annotated

import pytest
from pydantic import AfterValidator

from runweave import Budget, InvalidInput, MemoryStore, Run, ToolError, needs, tool
from runweave.core import get_execution, list_executions, set_account
from runweave.effect import Inbox, ask
from runweave.serve import App, Caller, Limits, bearer_tokens
from runweave.serve._access.access import Access
from runweave.service import Service
from runweave.service.conversations import ApprovalRequested, ReplyEnded, ReplyPaused, ToolReturned
from runweave.testkit import Gate
from tests.conversations.desk import Counted, until
from tests.serve.hosting import CALLERS, CHAT, WITHIN, bearer, serving

MESSAGES = f"{CHAT}/messages"
MAX_QUEUED = 20


def problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["kind"]


@pytest.mark.contract("H1")
async def test_a_message_is_accepted_once_and_answered(desk):
    async with serving(desk.agent()) as site:
        assert (await site.get("ada", MESSAGES)).json()["messages"] == []
        first, again = [await site.post("ada", MESSAGES, id="m1", text="Hé") for _ in range(2)]
        await site.chat().reply("m1")
        other = await site.post("ada", MESSAGES, id="m1", text="Other")
        messages = (await site.get("ada", MESSAGES)).json()["messages"]

    assert (first.status_code, again.status_code, first.json()) == (202, 202, again.json())
    assert problem(other) == (409, "idempotency_conflict")
    assert [(m["role"], m["text"]) for m in messages] == [
        ("user", "Hé"),
        ("assistant", "You said: Hé"),
    ]
    assert messages[0]["id"] == "m1" and messages[1]["usage"]["tokens"] == 15


@pytest.mark.contract("H1")
async def test_a_reply_can_be_interrupted_and_a_waiting_call_withdrawn(desk):
    async with serving(desk.agent(["One", gate := Gate()])) as site:
        await site.post("ada", MESSAGES, id="m1", text="Hi")
        await gate.reached()
        refused = await site.post("ada", MESSAGES, text="Now", when_busy="refuse")
        await site.post("ada", f"{CHAT}/interrupt")
        assert (await site.chat().reply("m1")).status == "interrupted"

        await site.say("ada", "Refund 7")
        [waiting] = (await site.get("ada", MESSAGES)).json()["waiting"]
        await site.post("ada", f"{CHAT}/withdraw", call=waiting["call"])
        await until(site.chat(), ToolReturned)
        assert await site.inbox("mia") == [] == desk.paid
    assert problem(refused) == (409, "in_progress")


@pytest.mark.contract("H1")
async def test_the_history_says_when_the_account_is_spent(desk):
    async with serving(desk.agent()) as site:
        await set_account(site.service.store, "acme", Budget(tokens=1))
        await site.post("ada", MESSAGES, text="Hi")
        await until(site.chat(), ReplyPaused)
        assert (await site.get("ada", MESSAGES)).json()["replying"]["paused"] == "account"


@pytest.mark.contract("H2", "H12")
async def test_only_staff_approve_and_the_store_has_their_name(desk):
    async with serving(desk.agent()) as site:
        reply = await site.say("ada", "Refund 7")
        [item] = await site.inbox("mia")
        path = f"/v1/inbox/{item['id']}"
        for response in (
            await site.post("ada", path, answer="yes"),
            await site.get("ada", "/v1/inbox"),
        ):
            assert problem(response) == (403, "forbidden")
        assert problem(await site.post("mia", path, answer="yes", by="Eve")) == (
            422,
            "invalid_input",
        )
        assert desk.paid == []

        for _ in range(2):
            assert (await site.post("mia", path, answer="yes", edit={"order": "8"})).is_success
        await until(site.chat(), ReplyEnded, 2)

        assert problem(await site.post("acme", path, answer="no")) == (409, "conflict")
        [(_, answer)] = await Inbox(site.service.store).answers(reply.id)
    assert (item["account"], item["details"]["input"]) == ("acme", {"order": "7"})
    assert item["conversation"] == {"agent": "support", "id": "c"}
    assert (answer.by, desk.paid) == ("Mia", ["8"])


@pytest.mark.contract("H2")
async def test_the_inbox_comes_in_pages(desk):
    async with serving(desk.agent()) as site:
        for order in "123":
            await site.say("ada", f"Refund {order}")
        pages = [(await site.get("mia", "/v1/inbox", limit=2, offset=n)).json() for n in (0, 2)]

    orders = [[item["details"]["input"]["order"] for item in page["items"]] for page in pages]
    assert orders == [["1", "2"], ["3"]] and [p["has_more"] for p in pages] == [True, False]


@pytest.mark.contract("H6")
async def test_the_document_has_every_route(desk):
    async with serving(desk.agent()) as site:
        paths = (await site.get(None, "/openapi.json")).json()["paths"]
        app = App(site.service, authenticate=bearer_tokens(CALLERS))
    routes = {(r.path_format, m.lower()) for r in app.routes for m in r.methods - {"HEAD"}}
    assert routes == {(path, method) for path in paths for method in paths[path]}


@pytest.mark.slow
@pytest.mark.contract("H7")
async def test_an_accounts_inbox_grows_with_neither_others_waits_nor_its_past(desk, monkeypatch):
    monkeypatch.setattr("runweave.serve._access.access._FIRST_LOOK", 2)

    async def grow(who, *texts):
        for text in texts:
            await site.service.handle((await site.say(who, text)).id).idle()

    async def reads():
        store.calls.clear()
        items = [item async for item, _ in Access(reader, CALLERS["acme"]).inbox()]
        assert [item.details["input"]["order"] for item in items] == ["1", "2"]
        return len(store.calls)

    async with serving(desk.agent()) as site:
        reader = Service(store := Counted(site.service.store))
        await grow("ada", "Refund 1", "Refund 2")
        await grow("bob", *(f"Refund {n}" for n in range(7)))
        few = await reads()
        await grow("bob", *(f"Refund {n}" for n in range(7, 12)))
        assert await reads() == few
        await grow("ada", *["Hi"] * 14)
        few = await reads()
        await grow("ada", *["Hi"] * 3)
        assert await reads() == few


@pytest.mark.slow
@pytest.mark.contract("H2", "H11")
async def test_a_doubt_under_a_store_wide_key_is_only_its_own_accounts_to_resolve():
    @tool(effect="non_idempotent_write", key=lambda args: "order-7", scope="store")
    async def pay() -> str:
        """Pay."""
        raise TimeoutError

    @needs(pay)
    async def paying(run: Run) -> str:
        return (await pay.run(run=run)).output

    async with serving(paying) as site:
        await site.post("acme", "/v1/programs/paying/runs", id="r")
        await site.get("acme", "/v1/runs/r", wait=60)
        [item] = await site.inbox("acme")
        path, body = f"/v1/inbox/{item['id']}/resolve", {"outcome": "completed", "output": "paid"}

        assert await site.inbox("mia") == [item] and item["account"] == "acme"
        assert await site.inbox("globex") == []
        assert problem(await site.post("globex", path, body)) == (404, "not_found")
        assert (await site.post("acme", path, body)).is_success
        assert (await site.get("acme", "/v1/runs/r", wait=60)).json()["output"] == "paid"


@pytest.mark.contract("O118")
async def test_a_result_must_fit_and_a_cancelled_run_asks_nothing():
    @tool(effect="non_idempotent_write")
    async def pay() -> int:
        """Pay."""
        raise TimeoutError

    @needs(pay)
    async def paying(run: Run) -> int:
        return (await pay.run(run=run)).output

    async def asking(run: Run) -> str:
        return (await ask(run, "which", "Which one?")).text

    async with serving(paying, asking) as site:
        for name in ("paying", "asking"):
            await site.post("acme", f"/v1/programs/{name}/runs", id=name)
            await site.get("acme", f"/v1/runs/{name}", wait=60)
        doubt, question = await site.inbox("acme")

        await site.post("acme", "/v1/runs/asking/cancel")
        assert await site.inbox("acme") == [doubt]
        late = await site.post("acme", f"/v1/inbox/{question['id']}", answer="That")
        assert problem(late) == (404, "not_found")

        path = f"/v1/inbox/{doubt['id']}/resolve"
        wrong = await site.post("acme", path, outcome="completed", output="paid")
        assert problem(wrong)[0] == 422 and "Give a whole number" in wrong.json()["detail"]
        assert (await site.post("acme", path, outcome="completed", output=7)).is_success
        assert (await site.get("acme", "/v1/runs/paying", wait=60)).json()["output"] == 7


@pytest.mark.contract("H3")
async def test_runs_are_started_signalled_and_cancelled(desk):
    async def state(id):
        run = (await site.get("acme", f"/v1/runs/{id}", wait=60)).json()
        return run["status"], run["output"], run["waits"]

    async with serving(desk.agent()) as site:
        for _ in range(2):
            started = await site.post("acme", "/v1/programs/double/runs", id="a/b", input=21)
            assert (started.status_code, started.json()["id"]) == (202, "a/b")
        assert await state("a/b") == ("completed", 42, [])
        changed = await site.post("acme", "/v1/programs/double/runs", id="a/b", input=1)
        wrong = await site.post("acme", "/v1/programs/double/runs", input="many")

        for id in ("x", "y"):
            await site.post("acme", "/v1/programs/listen/runs", id=id)
            assert await state(id) == ("waiting", None, [{"kind": "signal", "name": "go"}])
        mistyped = await site.post("acme", "/v1/runs/x/signals", name="og")
        assert mistyped.json() == {"awaited": ["go"]}
        await site.post("acme", "/v1/runs/x/signals", name="go", value="heard")
        await site.post("acme", "/v1/runs/y/cancel")
        assert await state("x") == ("completed", "heard", [])
        assert (await state("y"))[0] == "cancelled"

        await site.post("root", "/v1/programs/support/runs", id="ticket-7", input="Hi")
        assert (await site.get("root", "/v1/runs/ticket-7", wait=60)).json()[
            "output"
        ] == "You said: Hi"
        assert (await get_execution(site.service.store, "ticket-7")).status == "completed"
    assert problem(changed) == (409, "idempotency_conflict")
    assert problem(wrong) == (422, "invalid_input")


@pytest.mark.contract("H13")
async def test_why_a_run_failed_is_shown_only_with_details():
    async def failing(run: Run) -> None:
        raise ToolError("The ledger at 10.0.0.7 is down.")

    callers = {
        "plain": Caller("P", account="acme", rights=["run"]),
        "staff": Caller("S", account="acme", rights=["run", "details"]),
    }
    async with serving(failing, callers=callers) as site:
        await site.post("plain", "/v1/programs/failing/runs", id="r")
        plain, staff = [(await site.get(who, "/v1/runs/r", wait=60)).json() for who in callers]
    assert list(plain["error"]) == ["kind"] and "10.0.0.7" in staff["error"]["message"]


@pytest.mark.contract("H14")
async def test_a_callers_labels_and_budget_go_to_its_work(desk):
    more = {"labels": {"user": "1"}, "budget": Budget(tokens=9000), "rights": WITHIN}
    async with serving(desk.agent(), callers={"ada": Caller("A", account="acme", **more)}) as site:
        reply = await get_execution(site.service.store, (await site.say("ada", "Hi")).id)
        await site.post("ada", "/v1/programs/double/runs", id="r", input=1)
        await site.get("ada", "/v1/runs/r", wait=60)
        [run] = [e for e in await list_executions(site.service.store) if e.name == "double"]
    for each in (reply, run):
        assert (each.account, each.labels["user"], each.budget) == ("acme", "1", more["budget"])


@pytest.mark.contract("H20")
async def test_bad_requests_get_problem_json_that_names_the_cause(desk):
    async def raw(content, **headers):
        return await site.http.post(MESSAGES, content=content, headers=bearer("ada") | headers)

    async with serving(desk.agent()) as site:
        assert problem(await raw(b"{")) == problem(await raw(b'"\xff"')) == (400, "malformed")
        assert problem(await raw(b"[" * 100_000)) == (400, "malformed")
        assert problem(await raw(rb'{"text": "\ud800"}')) == (400, "malformed")
        assert "body.text" in (await raw(b"{}")).json()["detail"]
        assert "secret" not in (await site.post("ada", MESSAGES, text=["secret"])).text
        assert problem(await site.post("ada", MESSAGES, text=" ")) == (422, "invalid_input")
        assert problem(await site.get("ada", "/v1/agents/x/conversations/c/messages"))[0] == 404
        assert problem(await site.get("ada", f"{CHAT}/events", after="9")) == (422, "invalid_input")
        assert problem(await site.get("ada", "/nothing")) == (404, "not_found")
        assert problem(await site.http.delete(MESSAGES)) == (405, "method_not_allowed")
        assert (await raw(b'\xef\xbb\xbf{"text": "From Notepad, by curl"}')).status_code == 202


@pytest.mark.contract("H15")
async def test_a_form_on_another_site_cannot_post(desk):
    async def post(**headers):
        sent = bearer("ada") | {"origin": "http://other.test"} | headers
        return await site.http.post(MESSAGES, content=b'{"text": "Hi"}', headers=sent)

    async with serving(desk.agent()) as site:
        assert problem(await post(**{"content-type": "text/plain"})) == (415, "not_json")
        assert (await site.chat().history()) == []
        assert (await post(**{"content-type": "application/json"})).status_code == 202


@pytest.mark.contract("H20", "H10")
@pytest.mark.parametrize("fault", [KeyError("secret"), InvalidInput("secret"), None])
async def test_a_faulty_authenticate_lets_nobody_in_and_only_the_log_says_why(desk, caplog, fault):
    def authenticate(request):
        if fault:
            raise fault
        return True

    async with serving(desk.agent(), authenticate=authenticate) as site:
        response = await site.get("ada", MESSAGES)
    assert problem(response) == (500, "internal") and "secret" not in response.text
    assert "authenticate" in caplog.text


@pytest.mark.contract("H21")
async def test_bodies_and_queues_are_limited(desk):
    async def endless():
        while True:
            yield b" " * 500

    async with serving(desk.agent(gate := Gate()), limits=Limits(body_bytes=1000)) as site:
        assert problem(await site.post("ada", MESSAGES, text="x" * 1000)) == (413, "too_large")
        chunked = await site.http.post(MESSAGES, content=endless(), headers=bearer("ada"))
        assert problem(chunked) == (413, "too_large")

        sent = [await site.post("ada", MESSAGES, text="Hi") for _ in range(MAX_QUEUED + 2)]
        await site.post("ada", f"{CHAT}/interrupt")
        gate.release()
    assert [each.status_code for each in sent[:-1]] == [202] * (MAX_QUEUED + 1)
    assert problem(sent[-1]) == (429, "queue_full") and sent[-1].headers["retry-after"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Caller("A", account="a", rights="chat"),
        lambda: Caller("A", account="a", rights=["admin"]),
        lambda: Caller("A", account=42),
        lambda: Caller("", account="a"),
        lambda: Limits(streams=0),
        lambda: bearer_tokens({"": Caller("A", account="a")}),
        lambda: App(Service(MemoryStore()), authenticate=None),
        lambda: App(MemoryStore(), authenticate=print),
    ],
)
def test_a_faulty_definition_is_refused(make):
    with pytest.raises(InvalidInput):
        make()


@pytest.mark.slow
@pytest.mark.contract("H30")
def test_a_protocols_package_is_needed_only_for_its_own_routes():
    code = """
import sys
sys.modules["a2a"] = sys.modules["ag_ui"] = None
from starlette.testclient import TestClient
from runweave import Agent, MemoryStore
from runweave.serve import App, Caller
from runweave.service import Service
from runweave.testkit import ScriptedModel

service = Service(MemoryStore(), [Agent("a", ScriptedModel("Hi"))])
with TestClient(App(service, authenticate=lambda request: Caller("A", account="a"))) as client:
    print(client.get("/openapi.json").status_code)
    print(client.post("/a2a/a", json={}).text)
    print(client.post("/ag-ui/a", json={"threadId": "t", "runId": "r", "messages": []}).text)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    status, a2a, ag_ui = done.stdout.splitlines()
    assert status == "200" and "runweave[a2a]" in a2a and "runweave[ag-ui]" in ag_ui


@pytest.mark.contract("K140")
async def test_an_approver_is_told_why_an_edit_is_asked_about_again(desk):
    def known(order):
        if order != "7":
            raise ValueError("there is no such order")
        return order

    @tool(effect="destructive")
    async def refund(order: Annotated[str, AfterValidator(known)]) -> str:
        """Refund an order."""

    desk.refund = refund
    async with serving(desk.agent()) as site:
        await site.say("ada", "Refund 7")
        [item] = await site.inbox("mia")
        await site.post("mia", f"/v1/inbox/{item['id']}", answer="yes", edit={"order": "8"})
        await until(site.chat(), ApprovalRequested, 2)
        shown = [(await site.get(who, MESSAGES)).json()["approvals"] for who in ("acme", "ada")]

    [[manager], [customer]] = shown
    assert "The edit by Mia" in manager["prompt"] and "no such order" in manager["prompt"]
    assert customer["prompt"] == ""


@pytest.mark.contract("H2")
async def test_a_settlement_keeps_its_note(desk):
    @tool(effect="non_idempotent_write")
    async def refund(order: str) -> str:
        """Refund an order."""
        raise OSError

    desk.refund = refund
    async with serving(desk.agent()) as site:
        reply = await site.say("ada", "Refund 7")
        [item] = await site.inbox("mia")
        await site.post("mia", f"/v1/inbox/{item['id']}/resolve", outcome="failed", note="Called.")
        [decision] = await Inbox(site.service.store).decisions(reply.id)
    assert (decision.by, decision.note) == ("Mia", "Called.")


@pytest.mark.contract("S37")
async def test_a_request_is_no_part_of_the_run_that_serves_it(desk):
    async with Run(id="server", store=MemoryStore()), serving(desk.agent()) as site:
        assert (await site.post("ada", MESSAGES, text="Hi")).status_code == 202
