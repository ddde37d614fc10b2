"""Fixtures for what lives outside the repository: shared data and real servers."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

# Tests start hundreds of interpreters, each of which would otherwise compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The clouds' credential libraries would look for a metadata server. Google's reads this on import.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")

# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test is timed, and only the long forms draw new examples each time.
seeded = "RUNWEAVE_ABUSE" not in os.environ
settings.register_profile(
    "runweave", deadline=None, suppress_health_check=[HealthCheck.too_slow], derandomize=seeded
)
settings.load_profile("runweave")


@pytest.fixture(scope="session")
def shared():
    """Find a folder of outside data, or skip: `shared("ledgers")`."""

    def find(name):
        folder = Path(os.environ.get("RUNWEAVE_TEST_DATA", ROOT.parent / "shared")) / name
        if not folder.exists():
            pytest.skip(f"no {name}: set RUNWEAVE_TEST_DATA to the folder that holds them")
        return folder

    return find


@pytest.fixture(scope="session")
def server():
    """Find the address of a server that `.ci/servers` started, or skip: `server("postgres")`."""

    def find(name):
        variable = f"RUNWEAVE_TEST_{name.upper()}"
        if variable not in os.environ:
            pytest.skip(f"no {name} server: start it with .ci/servers, which sets {variable}")
        return os.environ[variable]

    return find
