import pytest

from tests.support.books import Filler


@pytest.fixture
def filler(tmp_path):
    return Filler(tmp_path / "archive")
