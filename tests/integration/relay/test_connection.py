"""API keys and mutual TLS, against a front that demands them."""

import asyncio

import pytest

from tests.integration.relay.front import Authority, Front
from tests.integration.relay.scene import call, mirror_variables, settings_of
from turnstream.model.tool_call import ToolCall
from turnstream.relay.connection import Unreachable
from turnstream.relay.history import read_trajectory
from turnstream.relay.signaller import NotSent, Signaller

SERVER_NAME = "temporal.test"
CALL = ToolCall(**call("trace"))


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path, "authority")


def round_trip(front, authority, **settings):
    trust = {"temporal_tls_ca": authority.pem, "temporal_tls_server_name": SERVER_NAME}
    settings = settings_of(mirror_variables(front.address), **trust | settings)

    async def main():
        await Signaller(settings).send(CALL, "call-0")
        return await read_trajectory(settings, CALL.trace_id)

    return asyncio.run(main())


def test_an_api_key_is_sent_over_tls_and_a_wrong_one_is_not_repeated(temporal, authority):
    credentials = authority.server_credentials(SERVER_NAME, mutual=False)
    with Front(temporal.address, credentials=credentials, api_key="right-key") as front:
        assert round_trip(front, authority, temporal_api_key="right-key\n") == [CALL]
        with pytest.raises((Unreachable, NotSent), match="wrong key") as failure:
            round_trip(front, authority, temporal_api_key="secret-guess")
        assert "secret-guess" not in str(failure.value)
        assert len(front.signals) == 1


def test_an_api_key_never_goes_out_in_the_clear_by_default(front):
    settings = settings_of(mirror_variables(front.address), temporal_api_key="key")
    with pytest.raises(Unreachable):
        asyncio.run(Signaller(settings).send(CALL, "call-0"))
    assert front.methods == []


def test_mutual_tls_needs_trust_in_both_directions(temporal, authority, tmp_path):
    def identity(issuer, name):
        cert, key = issuer.issue(name)
        return {"temporal_tls_cert": cert, "temporal_tls_key": key}

    stranger = Authority(tmp_path, "stranger")
    ours = identity(authority, "relay")
    with Front(temporal.address, credentials=authority.server_credentials(SERVER_NAME, mutual=True)) as front:
        assert round_trip(front, authority, **ours) == [CALL]
        for wrong in (
            {},
            identity(stranger, "intruder"),
            ours | {"temporal_tls_ca": stranger.pem},
            ours | {"temporal_tls_server_name": "other.test"},
        ):
            with pytest.raises((Unreachable, NotSent)):
                round_trip(front, authority, temporal_timeout_seconds=1, **wrong)
        assert len(front.signals) == 1
