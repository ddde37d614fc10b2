"""Conversations run on each of the service's backends, or only in memory where that is enough."""

import pytest

from tests.conversations.desk import Desk
from tests.service.conftest import LIVE, backend, location, url

__all__ = ["backend", "location", "url"]


@pytest.fixture(params=["memory", pytest.param("sqlite", marks=pytest.mark.slow), *LIVE])
def kind(request):
    return request.param


@pytest.fixture
def desk():
    return Desk()
