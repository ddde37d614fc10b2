"""The expense audit, when it posts its notices to a URL."""

import json
import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.cli.driver import cli, finish, start
from tests.examples.auditing import (
    AUDIT,
    audit,
    notices,
    work,
)

__all__ = ["audit", "cli"]


class Receiver(ThreadingHTTPServer):
    """Takes notices on the loopback interface. `status(count)` gives the reply to each."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Post)
        self.url = f"http://127.0.0.1:{self.server_port}/notices"
        self.findings, self.status = [], lambda count: 204


class Post(BaseHTTPRequestHandler):
    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.findings.append(notice["finding"])
        if status := self.server.status(len(self.server.findings)):
            self.send_response(status)
            self.send_header("Location", self.server.url)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def deaf():
    """The address of a port of our own on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize(
    ("outcome", "sent"),
    [(0, 2), *(pytest.param(*p, marks=pytest.mark.slow) for p in [(1, 3), (2, 2)])],
)
def test_killed_during_a_post_it_waits_and_sends_nothing_twice(cli, receiver, outcome, sent):
    command = (*AUDIT, "--notify-url", receiver.url)
    cli(*cli(*command).suggested("answer")[0])
    receiver.status = lambda count: process.kill() if count == 2 else 204
    process = start(*command, cwd=".")
    assert finish(process).code == -signal.SIGKILL

    waiting = cli(*command)
    (item,) = cli("inbox", "--json").json

    assert (waiting.code, item["kind"], len(receiver.findings)) == (3, "in_doubt", 2)
    assert item["details"]["input"]["notice"]["finding"] == receiver.findings[1]
    assert cli(*command, "--fresh", "--yes").code == 3
    cli(*waiting.suggested("resolve")[outcome])
    assert (work(cli(*command)), work(cli(*command))) == ((0, sent), (0, 0))
    assert (len(set(receiver.findings)), len(receiver.findings), notices()) == (4, 2 + sent, [])


@pytest.mark.contract("X125")
def test_a_url_gets_nothing_again_once_the_run_that_sent_it_is_deleted(audit, cli, receiver):
    command = (*AUDIT, "--notify-url", receiver.url, "--yes")
    assert (work(cli(*command)), work(cli(*command, "--fresh"))) == ((12, 4), (12, 0))
    assert cli("prune", "--older-than", "0s").code == 0
    assert cli("runs", "--json").json == []

    assert work(cli(*command, "--id", "later", "--limit", "499.99")) == (12, 1)
    assert len(set(receiver.findings)) == len(receiver.findings) == 5
    assert cli("verify").code == 0


@pytest.mark.contract("X125")
def test_a_new_id_posts_only_what_no_other_run_has(audit, cli, receiver):
    def run(id, *flags):
        return cli(*AUDIT, "--notify-url", receiver.url, "--id", id, *flags)

    assert run("early").code == 3
    receiver.status = lambda count: 500 if count == 4 else 204
    assert run("first", "--yes").code == 3  # the last is in doubt

    assert (work(run("early")), work(run("lower", "--limit", "499.99", "--yes"))) == (
        (0, 0),
        (12, 1),
    )
    assert len(receiver.findings) == len(set(receiver.findings)) == 5
    assert [item["kind"] for item in cli("inbox", "--json").json] == ["in_doubt"]
    assert cli("replay", "early").code == cli("replay", "lower").code == 0


def test_a_post_takes_no_proxy_and_follows_no_redirect(audit, receiver, deaf, monkeypatch):
    monkeypatch.setenv("http_proxy", deaf)
    monkeypatch.setenv("no_proxy", "")
    receiver.status = lambda count: 307

    assert audit("--yes", "--notify-url", receiver.url).code == 3
    assert len(receiver.findings) == 1


@pytest.mark.parametrize(("status", "code"), [(403, 1), (500, 3), (None, 3)])
def test_only_a_clear_rejection_may_be_tried_again(audit, receiver, status, code):
    receiver.status = lambda count: status if count == 1 else 204
    assert audit("--yes", "--notify-url", receiver.url).code == code
    assert audit("--yes", "--notify-url", receiver.url).code == (0 if code == 1 else 3)


def test_a_receiver_that_is_down_leaves_nothing_in_doubt(audit, cli, receiver, deaf):
    assert audit("--yes", "--notify-url", deaf).code == 1
    assert cli("inbox", "--json").json == []
    assert audit("--notify-url", receiver.url).code == 3  # another address, another approval
    assert work(audit("--yes", "--notify-url", receiver.url)) == (0, 4)
