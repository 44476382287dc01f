import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from turnstream.settings import Settings
from turnstream.web.serve.sign_in import SignIn
from turnstream.web.serve.tokens import Signer, Viewer


def viewer_without_a_secret(token):
    request = make_mocked_request("GET", "/api/usage", {"Authorization": f"Bearer {token}"})
    return SignIn(Settings.load()).viewer(request)


def test_a_server_without_a_secret_refuses_a_customers_token_and_ignores_any_other():
    assert viewer_without_a_secret("anything") == Viewer()
    with pytest.raises(web.HTTPUnauthorized) as refusal:
        viewer_without_a_secret(Signer("a secret").token_of(Viewer("customer", "acme", expires_at=2**40)))
    assert "TURNSTREAM_SERVE_TOKEN" in refusal.value.text
