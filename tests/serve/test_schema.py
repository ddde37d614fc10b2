"""Schemathesis sends what the OpenAPI document allows, and what it does not."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from runweave.serve import Limits
from runweave.store_sqlite import SqliteStore
from tests.serve.hosting import serving

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"
PHASES, EXAMPLES = (
    ("coverage,fuzzing", "30") if "RUNWEAVE_ABUSE" in os.environ else ("fuzzing", "5")
)
# Real ids, so that some requests get past the look-up.
CONFIG = """
[dictionaries.ids]
values = ["c", "r", "{item}"]
[parameters]
"path.id" = {{ dictionary = "ids", probability = 0.5 }}
"query.wait" = 0
"query.account" = "acme"
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.contract("H6", "H20")
@pytest.mark.filterwarnings("ignore:Legacy A2A tracing")
async def test_no_request_gets_a_server_error_or_a_response_that_is_not_described(desk, tmp_path):
    store, limits = SqliteStore(tmp_path / "runs.db"), Limits(stream_seconds=0.01)
    async with serving(desk.agent(), store=store, sockets=True, limits=limits) as site:
        await site.say("ada", "Refund 7")
        await site.post("acme", "/v1/programs/listen/runs", id="r")
        [item] = await site.inbox("mia")
        (tmp_path / "schemathesis.toml").write_text(CONFIG.format(item=item["id"]))
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{site.url}/openapi.json", "--header", "Authorization: Bearer root"),
            *("--checks", CHECKS, "--phases", PHASES),
            *("--max-examples", EXAMPLES, "--seed", "1", "--no-color"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            printed = (await process.communicate())[0].decode()
        finally:
            if process.returncode is None:
                process.kill()
    assert process.returncode == 0, printed
    assert "Tested: 19" in printed, printed
