from contextlib import closing

import pytest

from turnstream.runtime.store import Checkpoint, StateStore


@pytest.fixture
def store(tmp_path):
    """As a restore leaves an empty partition."""
    with closing(StateStore(tmp_path / "store", 1 << 20)) as opened:
        opened.write({}, {}, Checkpoint("topic", 0, 0.0))
        yield opened
