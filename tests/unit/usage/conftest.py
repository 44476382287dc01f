from contextlib import closing

import pytest

from tests.unit.usage.filling import FilledStore


@pytest.fixture
def store(tmp_path):
    with closing(FilledStore(tmp_path / "store")) as store:
        yield store
