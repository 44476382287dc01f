import pytest

from turnstream.errors import TurnstreamError
from turnstream.kafka.registry import Registry
from turnstream.settings import Settings


@pytest.mark.parametrize("password", ["s3cret/x", "s3cret,x", "s3cret?x", "s3cret#x"])
def test_a_password_that_breaks_its_url_is_not_repeated(password):
    with pytest.raises(TurnstreamError, match="percent-encoded") as caught:
        Registry(Settings.load(schema_registry_url=f"http://user:{password}@127.0.0.1:8081"))
    assert "s3cret" not in str(caught.value)
