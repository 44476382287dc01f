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
    assert status(access, Host="10.0.0.7:6068", Authorization="bearer sésame") == 200
    for wrong in ("", "Bearer", "Bearer sesame", "Basic sésame"):
        assert status(access, Host="localhost", Authorization=wrong) == 401


@pytest.mark.parametrize(
    "listens_on, token, allowed, answered",
    [
        ("127.0.0.1", "local", (), False),
        ("127.0.0.1", "x" * 32, (), False),
        ("0.0.0.0", "local", (), False),
        ("0.0.0.0", "x" * 32, (), True),
        ("0.0.0.0", "x" * 32, ("other.example.test",), False),
        ("127.0.0.1", "local", ("Usage.example.test",), True),
        ("127.0.0.1", "local", ("https://usage.example.test:443/",), True),
    ],
)
def test_a_token_does_not_turn_off_the_check_of_host(listens_on, token, allowed, answered):
    access = Access(listens_on, Secret(token), "SERVE_TOKEN", allowed)
    signed = {"Authorization": f"Bearer {token}"}
    assert status(access, Host="usage.example.test:8443", **signed) == (200 if answered else 403)
    for private in ("localhost:1", "[fd00::1]", "gateway:4318", "serve.agents.svc.cluster.local"):
        assert status(access, Host=private, **signed) == 200


def test_without_a_token_other_sites_are_refused():
    access = Access("127.0.0.1", None, "SERVE_TOKEN")
    for own in ("localhost:6068", "127.0.0.1", "[::1]:6068"):
        assert status(access, Host=own) == status(access, Host=own, Origin=f"http://{own}") == 200
    for foreign in ("example.test", "localhost.example.test:6068", "[", ""):
        assert status(access, Host=foreign) == 403
        assert status(access, Host="localhost", Origin=f"http://{foreign}") == 403
    assert not access.accepts("")
