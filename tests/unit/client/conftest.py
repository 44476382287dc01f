import pytest

from tests.support.recorded import Recorded
from tests.unit.providers.records import SECRET


@pytest.fixture
def emitter():
    with Recorded() as emitter:
        yield emitter
    assert SECRET not in repr((emitter.events(), emitter.warnings))
