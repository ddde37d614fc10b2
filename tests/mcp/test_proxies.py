"""A client on a machine whose environment names a proxy."""

import os

import pytest

from runweave.mcp import Client, Http, McpTransportError
from tests.mcp.support import call, rogue_http


@pytest.fixture
def proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with rogue_http(lambda _, http: http.reply(502)) as proxy:
        monkeypatch.setenv("all_proxy", proxy.url.removesuffix("/mcp"))
        yield proxy


async def test_a_local_server_and_its_token_bypass_the_proxy(proxy):
    with rogue_http() as server:
        async with Client("rogue", Http(server.url, headers={"Authorization": "a"})) as client:
            assert (await call(client, "act")).content == ("act",)

    assert proxy.seen == []


@pytest.mark.contract("P13")
async def test_a_tunnel_that_the_proxy_refuses_is_a_failure_to_connect(proxy):
    with pytest.raises(McpTransportError, match="could not be reached"):
        await Client("rogue", f"https://127.1:{proxy.server_port}/mcp").__aenter__()


@pytest.mark.contract("P6")
async def test_a_proxy_setting_that_cannot_work_is_named(proxy, monkeypatch):
    monkeypatch.setenv("all_proxy", proxy.url.replace("http://", "socks://me:private@"))

    with pytest.raises(McpTransportError, match="PROXY") as caught:
        await Client("rogue", proxy.url).__aenter__()

    assert "private" not in str(caught.value)
