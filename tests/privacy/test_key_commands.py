import asyncio
import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from runweave.core import new_key
from runweave.ops import open_store
from runweave.service import Service
from tests.cli.driver import finish, start
from tests.cli.viewer import serving
from tests.privacy.conftest import files_of

KEY, OTHER = new_key(), new_key()
SECRET, STORE = "ada@example.org", Path(".runweave/store.db")
PROGRAM = f"""
from runweave import Run, needs, tool
from runweave.effect import ask

@tool(effect="non_idempotent_write")
async def send(to: str) -> None:
    "Send a receipt."
    with open("sent", "a") as file:
        print("sent", file=file)

@needs(send)
async def main(run: Run):
    await send.run({{"to": "{SECRET}"}}, run=run)
    return (await ask(run, "received", "Did {SECRET} get it?")).text
"""
RUN = ("run", "mail.py", "--id", "r", "--label", f"customer={SECRET}")
COMMANDS = [
    *("runs", "show r", "export r", "inbox", "account", "spending", "verify", "replay r"),
    *("prune --older-than 1d", "erase --label a=b --yes", "copy .runweave/store.db copy.db"),
    *("cancel r", "key --rotate", "account acme --max-tokens 5"),
]


@pytest.fixture
def with_key(cli, monkeypatch):
    Path("mail.py").write_text(PROGRAM)

    def run(key, *arguments):
        if key is None:
            monkeypatch.delenv("RUNWEAVE_KEY", raising=False)
        else:
            monkeypatch.setenv("RUNWEAVE_KEY", key)
        return cli(*arguments)

    return run


def rows(path=STORE):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT stream, entry FROM runweave_log").fetchall()


def ring(path=STORE):
    [entry] = (entry for stream, entry in rows(path) if stream == "runweave:keys")
    return json.loads(entry)["data_keys"].encode()


@pytest.mark.contract("B55")
def test_every_command_uses_the_key(with_key):
    key, another = (with_key(None, "key").out.strip() for _ in range(2))
    assert key != another
    assert with_key(key, *RUN).code == 3
    assert SECRET in with_key(key, "inbox").out
    assert [words for words in COMMANDS if with_key(key, *words.split()).code] == []
    assert SECRET.encode() not in files_of(STORE) + files_of(Path("copy.db"))


@pytest.mark.slow
@pytest.mark.contract("B55")
@pytest.mark.parametrize(
    ("key", "cause"), [(None, "RUNWEAVE_KEY"), (OTHER, "another key")], ids=["missing", "wrong"]
)
def test_every_command_names_a_missing_or_wrong_key(with_key, key, cause):
    with_key(KEY, *RUN)
    before = rows()
    others = [" ".join(RUN), "run mail.py --id r --fresh", "run mail.py --detach", "ui"]
    others += ["worker mail.py", "answer r:1 yes", "why r x", "fork r --at send", "signal r s 1"]
    for words in [*COMMANDS, *others]:
        done = with_key(key, *words.split())
        assert (words, done.code, cause in done.err) == (words, 1, True), done.err
    assert (rows(), Path("sent").read_text()) == (before, "sent\n")


@pytest.mark.contract("B56")
def test_a_rotation_retires_the_old_key(with_key):
    with_key(KEY, *RUN)
    assert "is the store's already" in with_key(f"{KEY},{OTHER}", "key", "--rotate").out
    old_lock = ring()
    assert "opens the store now" in with_key(f"{OTHER},{KEY}", "key", "--rotate").out

    assert old_lock not in files_of(STORE)
    assert "another key" in with_key(KEY, *RUN).err
    assert (with_key(OTHER, *RUN).code, Path("sent").read_text()) == (3, "sent\n")


@pytest.mark.slow
@pytest.mark.contract("B54", "B56")
def test_a_copy_encrypts_changes_the_data_keys_and_decrypts(with_key):
    with_key(None, *RUN)
    assert "`runweave copy" in with_key(KEY, "runs").err
    assert "The target is encrypted" in with_key(KEY, "copy", STORE, "a.db").out
    assert with_key(f"{OTHER},{KEY}", "copy", "a.db", "b.db").code == 0
    assert with_key(OTHER, "copy", "b.db", "c.db", "--decrypt").code == 0

    assert SECRET.encode() not in files_of(Path("a.db")) + files_of(Path("b.db"))
    [(_, entry)] = (row for row in rows("a.db") if row[0] == "runweave:keys")
    with closing(sqlite3.connect("b.db")) as db:
        db.execute("VACUUM INTO 'mixed.db'")
    with closing(sqlite3.connect("mixed.db")) as db, db:  # the new entries with the old data keys
        db.execute("UPDATE runweave_entries SET entry = ? WHERE stream = 1", [entry])
    assert "damaged" in with_key(KEY, "show", "r", "--store", "mixed.db").err
    for key, store in [(KEY, "a.db"), (OTHER, "b.db"), (None, "c.db")]:
        [item] = with_key(key, "inbox", "--json", "--store", store).json
        with_key(key, "answer", item["id"], "It came.", "--store", store)
        assert with_key(key, *RUN, "--store", store).out == "It came.\n"
    assert Path("sent").read_text() == "sent\n"


@pytest.mark.slow
@pytest.mark.contract("B55")
def test_the_worker_and_the_viewer_use_the_key(with_key, tmp_path):
    async def result():
        async with asyncio.timeout(120), Service(open_store(STORE), ["mail"]) as service:
            return await service.handle("r").result()

    assert with_key(KEY, *RUN, "--detach").code == 0
    worker = start("worker", "mail.py", cwd=tmp_path)
    try:
        assert SECRET in asyncio.run(result()).inbox[0].prompt
    finally:
        worker.send_signal(signal.SIGTERM)
        finish(worker)
    with serving(tmp_path) as address, httpx.Client(base_url=address, trust_env=False) as client:
        assert SECRET in client.get("inbox").text
    assert SECRET.encode() not in files_of(STORE)
