"""The expense audit, run as a user runs it."""

import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from runweave.testkit import Cassette, Exchange, HttpReply, Pause
from tests.cli.driver import cli, finish, runweave, start
from tests.examples.auditing import (
    AUDIT,
    EXAMPLES,
    LEDGERS,
    audit,
    edit,
    figures,
    notices,
    report,
    work,
)
from tests.recipes.ledger_variants import VARIANTS, clean_rows

__all__ = ["audit", "cli"]


def test_the_sample_is_audited_with_no_flag_but_yes(cli):
    done, again = cli(*AUDIT, "--yes"), cli(*AUDIT)

    assert figures(done) == figures(again) == (12, "2866.40", 2, 1, 1)
    assert (work(done), work(again)) == ((12, 4), (0, 0))
    assert len({notice["finding"] for notice in notices()}) == len(notices()) == 4
    assert "rule-based" in done.err
    assert "rule-based" in report()
    assert done.json["result"]["hash"] in report()
    assert "expenses.csv:5" in report()


def test_an_export_with_negative_spending_is_noticed_and_can_be_turned(audit):
    rows = ["Air,-812.40", "Cab,-20.00", "Cab,-20.00", "Free,0.00", "Payment,900.00"]
    Path("ledger.csv").write_text(
        "Date,Payee,Amount\n" + "".join(f"2024-03-14,{r}\n" for r in rows)
    )

    assert "--spending" in audit().err
    turned = audit("--spending", "negative", "--yes")

    assert figures(turned) == (5, "-47.60", 1, 1, 0)
    assert {notice["amount"] for notice in notices()} == {"812.40", "20.00"}
    assert "--spending" not in turned.err


@pytest.mark.parametrize("name", LEDGERS)
def test_a_real_ledger_gives_its_figures_and_one_hash_in_every_store(cli, shared, tmp_path, name):
    first = cli(*AUDIT, "--yes", "--ledger", shared("ledgers") / name)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.copy(shared("ledgers") / name, elsewhere / "renamed.csv")
    flags = ("--yes", "--ledger", "renamed.csv", "--id", "other", "--store", "other.db")
    second = runweave(*AUDIT, *flags, cwd=elsewhere, env={"TZ": "Pacific/Apia"})

    assert figures(first) == LEDGERS[name]
    assert first.json["result"] == second.json["result"]
    assert notices() == notices(elsewhere)
    assert len(notices()) == sum(LEDGERS[name][2:])


@pytest.mark.slow
def test_a_ledger_saved_in_any_ordinary_way_changes_nothing(audit, shared):
    shutil.copy(clean := shared("ledgers") / "card-february-2018.csv", "ledger.csv")
    first = audit("--yes")

    for name, save in VARIANTS.items():
        Path("ledger.csv").write_bytes(save(*clean_rows(clean)))
        again = audit()
        assert again.json["result"]["hash"] == first.json["result"]["hash"], name
        assert (figures(again), work(again)) == (figures(first), (0, 0)), name


def test_nothing_is_sent_before_the_one_approval(audit, cli):
    waiting = audit()
    (item,) = cli("inbox", "--json").json

    assert (waiting.code, item["kind"], notices()) == (3, "approval", [])
    assert "Summit Laptops" in report()
    assert audit().json["inbox"] == [item]
    cli(*waiting.suggested("answer")[0])
    assert work(audit()) == (0, 4)
    assert notices() == item["details"]["notices"]


@pytest.mark.contract("X126")
def test_what_was_refused_is_not_sent_and_can_be_approved_later(audit, cli):
    cli(*audit().suggested("answer")[1])
    refused = audit()
    assert (work(refused), notices()) == ((0, 0), [])
    assert "refused: 4 notice(s)" in refused.err

    cli("answer", refused.json["inbox"][0]["id"], "no")
    edit("12.30", "1230.00")
    (new,) = audit().json["inbox"]
    cli("answer", new["id"], "yes")
    assert (work(audit()), work(audit("--yes")), work(audit("--yes"))) == ((0, 1), (0, 4), (0, 0))
    assert (len(notices()), cli("inbox", "--json").json) == (5, [])


def test_an_approval_covers_only_the_findings_that_it_listed(audit, cli):
    cli(*audit().suggested("answer")[0])
    edit("12.30", "1230.00")

    waiting = audit()

    assert (waiting.code, notices()) == (3, [])
    assert [n["amount"] for n in waiting.json["inbox"][0]["details"]["notices"]] == ["1230.00"]


def test_an_approval_that_the_ledger_has_outgrown_is_withdrawn(audit, cli):
    (old,) = audit().json["inbox"]
    edit("735.50", "73.55")
    (new,) = audit().json["inbox"]

    assert cli("inbox", "--json").json == [new]
    assert len(new["details"]["notices"]) == 3
    assert cli("answer", old["id"], "yes").code == 1


@pytest.mark.parametrize(
    ("old", "new", "counts", "checked", "sent"),
    [
        ("735.50", "73.55", (1, 1, 1), 1, 0),
        (",,63.15", ",Kiosk,63.15", (2, 1, 0), 1, 0),
        ("Amount\n", "Amount\n2025-03-01,Gala Hall,900\n", (3, 1, 1), 1, 1),
        ("Amount\n", "Amount\n2025-03-21,Corner Cafe,12.30\n", (2, 2, 1), 1, 1),
        ("2025-03-03,Harbour Stationery,42.80\n", "", (2, 1, 1), 0, 0),
        ("2025-03-10,NORTHLINE RAIL,118.40\n", "", (2, 0, 1), 0, 0),
        ("2025-03-10,Northline Rail,118.40\n", "", (2, 0, 1), 1, 0),
    ],
    ids="corrected filled inserted repeated deleted second-twin first-twin".split(),  # noqa: SIM905
)
def test_after_an_edit_only_the_rows_affected_are_checked(audit, old, new, counts, checked, sent):
    audit("--yes")
    edit(old, new)

    again = audit("--yes")

    assert (figures(again)[2:], work(again)) == (counts, (checked, sent))
    assert len({notice["finding"] for notice in notices()}) == len(notices()) == 4 + sent
    assert sum(f"`{notice['finding']}`" in report() for notice in notices()) == sum(counts)
    line = Path("ledger.csv").read_text().partition("Summit")[0].count("\n") + 1
    assert f"Summit Laptops | 1249.00 | ledger.csv:{line} " in report()
    assert again.json["result"]["hash"] == audit("--yes", "--fresh").json["result"]["hash"]


def test_a_lower_limit_sends_only_the_new_findings(audit):
    audit("--yes")
    assert work(audit("--yes", "--limit", "499.99")) == (12, 1)


def test_a_changed_rule_has_every_row_checked_again(cli):
    shutil.copytree(EXAMPLES, "mine")
    program = Path("mine/expense_audit.py")
    cli("run", program, "--yes")
    rule = '    if expense.amount < 0:\n        broken["refund"] = "A refund."\n    return broken\n'
    program.write_text(program.read_text().replace("    return broken\n", rule))

    again = cli("run", program, "--yes", "--json")

    assert (work(again), again.json["result"]["refund"]) == ((12, 1), 1)


def test_a_row_that_cannot_be_read_is_reported_with_its_line(audit):
    edit("9.60", "nine")
    done = audit("--yes")

    assert (figures(done)[0], done.json["result"]["unreadable_lines"]) == (11, [4])
    assert "line 4: the amount 'nine'" in done.err
    assert "ine 4: the amount 'nine'" in report()


@pytest.mark.parametrize(
    ("content", "flag", "value"),
    [
        (b"Date,Payee,Amount\n01/02/2025,A,5\n", "--date-order", "mdy"),
        (b"Date;Payee;Amount\n2025-01-02;A;1,234\n", "--amount-decimal", ","),
        (b"Date,Who,Amount\n2025-01-02,A,5\n", "--merchant-column", "who"),
        (b"When,Payee,Amount\n2025-01-02,A,5\n", "--date-column", "When"),
        (
            b"Date,Payee,Net Amount,Gross Amount\n2025-01-02,A,5,6\n",
            "--amount-column",
            "Net Amount",
        ),
        (b"Date,Payee,Amount,Type\n2025-01-02,A,5,Credit\n", "--amount-credits", "none"),
        (b"Date,Payee,Amount (m)\n2025-01-02,A,5\n", "--amount-scale", "1"),
    ],
)
def test_an_ambiguous_ledger_names_the_flag_that_settles_it(audit, content, flag, value):
    Path("ledger.csv").write_bytes(content)
    refused = audit()

    assert refused.code == 1
    assert f"{flag} " in refused.err
    assert figures(audit(flag, value))[0] == 1


def test_a_cell_stays_plain_text_in_the_report(audit):
    edit("Summit Laptops", "=[pay](x) | <b>\x1b[2J")
    audit("--yes")

    assert r"| \=\[pay\](x) \| \<b\>\\x1b\[2J |" in report()
    assert notices()[0]["merchant"] == "=[pay](x) | <b>\x1b[2J"


def test_why_goes_from_a_finding_back_to_file_line_rule_and_approver(audit, cli):
    audit("--yes")
    (duplicate,) = (n["finding"] for n in notices() if n["rule"] == "duplicates")

    shown = cli("why", "march", duplicate).out

    for fact in ("ledger.csv:7", "ledger.csv:6", "rule: duplicates", "(--yes)", "notify"):
        assert fact in shown
    finding = cli("why", "march", duplicate, "--json").json["chain"][0]
    assert [effect["state"] for effect in finding["effects"]] == ["completed"]
    assert [decision["answer"]["text"] for decision in finding["decisions"]] == ["yes"]


@pytest.mark.contract("X120")
def test_why_explains_a_notice_whose_row_has_gone(audit, cli):
    audit("--yes")
    (finding,) = (n["finding"] for n in notices() if n["amount"] == "735.50")
    edit("735.50", "73.55")
    audit()

    shown = cli("why", "march", finding).out

    for fact in ("amount: 735.50", "> removed by check at", "was removed", "notify", "ledger.csv:"):
        assert fact in shown


def test_why_shows_what_still_waits_and_names_what_it_cannot_find(audit, cli):
    (item,) = audit().json["inbox"]
    finding = item["details"]["notices"][0]["finding"]

    assert f"waiting as {item['id']}" in cli("why", "march", finding).out
    assert finding in cli("why", "march", "over_limit").err
    assert cli("why", "april", finding).code == 1


def completion(content=None, **message):
    choice = {"index": 0, "delta": {"role": "assistant", "content": content, **message}}
    choice["finish_reason"] = "tool_calls" if message else "stop"
    usage = {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60}
    chunk = {"id": "c", "model": "m", "choices": [choice], "usage": usage}
    return HttpReply.sse(chunk, "[DONE]")


@pytest.fixture
def reviewer(monkeypatch):
    """Serve canned model replies, every one of which must be asked for."""

    def serve(*replies):
        exchanges = [Exchange("/v1/chat/completions", reply) for reply in replies]
        cassette = stack.enter_context(Cassette(*exchanges))
        monkeypatch.setenv("OPENAI_BASE_URL", cassette.url.rstrip("/") + "/v1/")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        return cassette

    with ExitStack() as stack:
        yield serve


MODEL = ("--model", "openai-chat:m", "--yes")
FINE = '{"verdict": "fine", "comment": "Usual."}'


def test_a_model_reviews_each_finding_once_with_its_look_ups(audit, cli, reviewer):
    call = {"name": "spending_at", "arguments": '{"merchant": "northline rail"}'}
    look_up = completion(tool_calls=[{"index": 0, "id": "a", "type": "function", "function": call}])
    model = reviewer(look_up, *[completion(FINE)] * 5)

    done = audit(*MODEL)
    edit("735.50", "753.50")
    again = audit(*MODEL)

    assert (work(done), work(again), len(model.requests)) == ((12, 4), (1, 1), 6)
    assert "-118.40" in model.requests[1].json["messages"][-1]["content"]
    assert [notice["verdict"] for notice in notices()] == ["fine"] * 5
    assert "rule-based" not in done.err + report()
    assert "openai-chat:m" in cli("why", "march", notices()[0]["finding"]).out


def test_reviews_stop_at_the_budget_and_go_on_under_a_higher_one(audit, reviewer):
    model = reviewer(*[completion(FINE)] * 4)

    stopped = audit(*MODEL, "--max-tokens", "1")

    assert (stopped.code, len(model.requests), notices()) == (1, 0, [])
    assert "higher --max-tokens" in stopped.err
    assert work(audit(*MODEL, "--max-tokens", "100000"))[1] == len(model.requests) == 4


def test_a_model_can_be_added_to_an_audit_and_dropped_again(audit, reviewer):
    reviewer(*[completion(FINE)] * 4)
    plain = audit("--yes")

    assert (work(audit(*MODEL)), report().count("fine: Usual.")) == ((0, 0), 4)
    assert audit().json["result"]["hash"] == plain.json["result"]["hash"]


async def test_killed_during_a_review_it_pays_again_for_that_call_alone(reviewer, tmp_path):
    stalled = HttpReply.sse(Pause())
    model = reviewer(completion(FINE), stalled, *[completion(FINE)] * 3)
    process = start(*AUDIT, *MODEL, cwd=tmp_path)
    try:
        await model.until(accepted=2)
    finally:
        process.kill()
        finish(process)

    again = runweave(*AUDIT, *MODEL, cwd=tmp_path)

    assert (work(again), len(model.requests)) == ((0, 4), 5)
    assert again.err.count("charged again") == 1


def test_a_model_that_gives_no_verdict_is_not_credited_with_one(audit, reviewer):
    reviewer(*[completion("I like trains.")] * 8)
    assert work(audit(*MODEL)) == (12, 4)
    assert not any("verdict" in notice for notice in notices())
    assert report().count("no verdict") == 4


@pytest.mark.live
def test_a_real_model_reviews_a_finding(tmp_path, server):
    (tmp_path / "one.csv").write_text("Date,Merchant,Amount\n2025-03-06,Summit Laptops,1249\n")
    env = {"OPENAI_BASE_URL": server("llama"), "OPENAI_API_KEY": "none"}
    flags = ("--ledger", "one.csv", "--model", "openai-chat:smol", "--max-tokens", "6000", "--yes")

    done = runweave(*AUDIT, *flags, cwd=tmp_path, env=env)

    assert work(done) == (1, 1)
    assert done.json["usage"]["tokens"] > 0
    verdict = notices(tmp_path)[0]["verdict"]
    assert verdict in ("fine", "suspicious", "unsure")
    assert verdict in (tmp_path / "audit-out/report.md").read_text()


@pytest.mark.slow
def test_killed_at_any_moment_it_ends_with_one_notice_for_each_finding(tmp_path, shared):
    command = (*AUDIT, "--yes", "--ledger", shared("ledgers") / "card-apr-jun-2017.csv")
    began = time.monotonic()
    clean = runweave(*command, cwd=tmp_path).json["result"]
    whole, chance, seen = time.monotonic() - began, random.Random(1), Counter()

    for trial in range(int(os.environ.get("RUNWEAVE_TEST_KILLS", "3"))):
        (folder := tmp_path / str(trial)).mkdir()
        out = folder / "audit-out/notices.jsonl"
        # Twice at a moment on the clock, then twice in the thick of sending.
        for moment in (chance.uniform(0.4, 1) * whole, chance.uniform(0.4, 1) * whole, None, None):
            process = start(*command, cwd=folder)
            size = (out.stat().st_size if out.exists() else 0) + chance.randrange(4000)
            deadline = time.monotonic() + (moment or 170)
            while process.poll() is None and time.monotonic() < deadline:
                if moment is None and out.exists() and out.stat().st_size > size:
                    break
                time.sleep(0.0005)
            process.kill()
            seen[finish(process).code] += 1
        done = runweave(*command, cwd=folder)

        assert done.code == 0, done.err
        assert done.json["result"]["hash"] == clean["hash"]
        assert notices(folder) == notices(tmp_path)
    assert seen.keys() <= {0, -signal.SIGKILL}
    assert seen[-signal.SIGKILL]
