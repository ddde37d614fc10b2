import os

import pytest

from tests.cli.driver import cli
from tests.otel.support import Observed, receiving

__all__ = ["cli"]


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OTEL_"):
            monkeypatch.delenv(name)


@pytest.fixture
def seen():
    return Observed()


@pytest.fixture
def receiver(monkeypatch):
    with receiving() as received:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", received.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield received
