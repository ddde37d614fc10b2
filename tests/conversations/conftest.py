"""Conversations run on each of the service's backends, or only in memory where that is enough."""

import pytest

from tests.conversations.desk import Desk
from tests.service.conftest import backend, kind, location, url

__all__ = ["backend", "kind", "location", "url"]


@pytest.fixture
def desk():
    return Desk()
