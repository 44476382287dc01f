import pytest
from aiohttp.test_utils import make_mocked_request

from turnstream.errors import TurnstreamError
from turnstream.settings import Secret
from turnstream.web.access import Access


def status(access, **headers):
    refusal = access.refusal(make_mocked_request("GET", "/", headers))
    return refusal[0] if refusal else 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.test"])
@pytest.mark.parametrize("token", [None, Secret(" \n")])
def test_only_loopback_is_served_without_a_token(host, token):
    with pytest.raises(TurnstreamError, match="TURNSTREAM_SERVE_TOKEN"):
        Access(host, token, "SERVE_TOKEN")


def test_a_token_is_needed_from_any_host():
    access = Access("0.0.0.0", Secret("sésame\n"), "SERVE_TOKEN")
    assert status(access, Host="usage.example.test", Authorization="bearer sésame") == 200
    for wrong in ("", "Bearer", "Bearer sesame", "Basic sésame"):
        assert status(access, Host="localhost", Authorization=wrong) == 401


def test_without_a_token_other_sites_are_refused():
    access = Access("127.0.0.1", None, "SERVE_TOKEN")
    for own in ("localhost:6068", "127.0.0.1", "[::1]:6068"):
        assert status(access, Host=own) == status(access, Host=own, Origin=f"http://{own}") == 200
    for foreign in ("example.test", "localhost.example.test:6068", "[", ""):
        assert status(access, Host=foreign) == 403
        assert status(access, Host="localhost", Origin=f"http://{foreign}") == 403
    assert not access.accepts("")
