"""The web source, against a loopback server of its own or a fake resolver and transport."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from runweave.core import InvalidInput
from runweave.recipes import SourceError, SourceRef, WebSource

pytestmark = pytest.mark.contract("X7")

HTML = {"content-type": "text/html"}
PAGE = """<title>Hid</title><meta charset="windows-1252"><style>p {}</style><script>var x</script>
<h1>Pears</h1><!-- note --><p>They <b>rip</b>en
in the caf\xe9 &amp; shop.<ul><li>one<li>two</ul><table><tr><td>a<td>b</table>"""
PAGES = {
    "/pears": (200, HTML, PAGE.encode("cp1252")),
    "/plain": (200, {"content-type": "text/plain"}, "Äpfel <b> keep".encode()),
    "/moved": (302, {"location": "/plain"}, b""),
    "/loop": (302, {"location": "/loop"}, b""),
    "/file": (302, {"location": "file:///nowhere"}, b""),
    "/broken": (503, HTML, b"<p>Pears</p>"),
    "/xhtml": (200, HTML, b"<?xml version='1.0'?><p>Pears</p>"),
    "/image": (200, {"content-type": "image/png"}, b"x"),
    "/huge": (200, HTML | {"content-encoding": "gzip"}, gzip.compress(b" " * (9 << 20), 1)),
    "/garbled": (200, HTML | {"content-encoding": "gzip"}, b"not gzip"),
}


@pytest.fixture(scope="module")
def site():
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.headers["host"], self.path))
            if self.path == "/slow":
                over.wait()
                return
            status, headers, body = PAGES[self.path.partition("?")[0]]
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        over.set()
        server.shutdown()


def resolving(**hosts):
    async def resolver(host):
        return hosts[host.removesuffix(".test")]

    return resolver


def fake(url, hosts, reply=lambda request: httpx.Response(200, text="pears"), **options):
    sent = []
    transport = httpx.MockTransport(lambda request: sent.append(request) or reply(request))
    return WebSource([url], transport=transport, resolver=resolving(**hosts), **options), sent


async def test_only_the_given_pages_are_read_and_as_text(site):
    source = WebSource([f"{site.url}/pears"], allow=["127.0.0.1"])
    [found] = await source.search("ripen")
    assert await source.resolve(found) == "Pears\nThey ripen in the café & shop.\none\ntwo\na b"

    moved = SourceRef(source_id="web", locator=f"{site.url}/moved")
    with pytest.raises(SourceError, match="not one of the pages"):
        await source.resolve(moved)
    source.add_url(moved.locator)
    assert [r.locator for r in await source.search("äpfel")] == [moved.locator]
    assert await source.resolve(moved) == "Äpfel <b> keep"


async def test_a_page_that_looks_like_xml_is_read_without_a_warning(site, recwarn):
    assert await WebSource([f"{site.url}/xhtml"], allow="127.0.0.1").search("pears")
    assert not [warning for warning in recwarn if "XML" in str(warning.message)]


@pytest.mark.parametrize(
    ("path", "told"),
    [
        ("/broken?token=secret", "/broken cannot be read: the server replied 503"),
        ("/loop", "more than 5 times"),
        ("/file", "not a web page"),
        ("/image", "image/png, not text"),
        ("/huge", "larger than 8 MiB"),
        ("/garbled", "DecodingError"),
        ("/slow", "took over"),
    ],
)
async def test_a_page_that_fails_raises(site, path, told):
    timeout = 0.1 if path == "/slow" else 30
    with pytest.raises(SourceError, match=told):
        await WebSource([site.url + path], allow="127.0.0.1", timeout=timeout).search("pears")


async def test_a_loopback_server_is_reached_only_if_allowed_and_under_its_name(site):
    site.seen.clear()
    host, resolver = f"docs.test:{site.server_port}", resolving(docs=["127.0.0.1"])
    with pytest.raises(SourceError, match=r"not public.*allow=\['127.0.0.1'\]"):
        await WebSource([f"{site.url}/plain"]).search("keep")
    assert site.seen == []
    source = WebSource([f"http://{host}/plain"], allow=["127.0.0.0/8"], resolver=resolver)
    assert await source.search("keep") and site.seen == [(host, "/plain")]


@pytest.mark.parametrize(
    "address",
    ["192.0.2.1", "::1", "2001:db8::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1", "2002:7f00:1::"],
)
async def test_one_address_that_is_not_public_refuses_the_host(address):
    source, sent = fake("http://a.test/", {"a": ["198.51.100.1", address]}, allow=["198.51.100.1"])
    with pytest.raises(SourceError, match="not public"):
        await source.search("pears")
    assert sent == []


async def test_the_checked_address_is_the_one_reached_and_a_redirect_is_checked_too():
    public = "3000::1"  # global, and assigned to nobody
    onward = httpx.Response(302, headers={"location": "http://b.test/"})
    source, sent = fake("https://a.test/x", {"a": [public], "b": ["192.0.2.1"]}, lambda r: onward)
    with pytest.raises(SourceError, match=r"b\.test is at 192"):
        await source.search("pears")
    [request] = sent
    assert (request.url.host, request.headers["host"]) == (public, "a.test")
    assert request.extensions["sni_hostname"] == "a.test"


async def test_the_next_address_is_tried_when_one_does_not_answer():
    def reply(request):
        if request.url.host == "192.0.2.1":
            raise httpx.ConnectError("refused")
        return httpx.Response(200, text="pears")

    hosts = {"a": ["192.0.2.1", "192.0.2.2"]}
    source, sent = fake("http://a.test/", hosts, reply, allow=["192.0.2.0/24"])
    assert await source.search("pears") and len(sent) == 2


@pytest.mark.parametrize("url", ["file:///a", "a.test/page", "http://me:pw@a.test/", "http://"])
def test_other_addresses_are_refused_at_once(url):
    with pytest.raises(InvalidInput, match="http:// or https://"):
        WebSource([url])
