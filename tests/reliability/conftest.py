from collections import Counter

import pytest


@pytest.fixture
def tally(request):
    """Counts of how the trials ended, which `-s` shows."""
    counts = Counter()
    yield counts
    print(f"\n{request.node.name}: {dict(counts)}")
