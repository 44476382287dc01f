"""Settings that could never work stop the boot, and the complaint repeats no secret."""

import pytest

from tests.integration.relay.front import Authority
from tests.integration.relay.scene import mirror_variables, settings_of
from turnstream.errors import TurnstreamError
from turnstream.relay.connection import Target
from turnstream.relay.mirror import Mirror
from turnstream.settings import Settings


def complaint_about(**settings):
    with pytest.raises(TurnstreamError) as failure:
        Mirror(settings_of(mirror_variables("localhost:7233"), **settings))
    assert "secret" not in str(failure.value)
    return str(failure.value)


def test_the_mirror_is_off_by_default():
    with pytest.raises(TurnstreamError, match="mirror is off"):
        Target.of(Settings.load())


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"temporal_task_queue": None}, "also set TURNSTREAM_TEMPORAL_TASK_QUEUE"),
        ({"temporal_host": "localhost"}, "HOST: expected host:port"),
        ({"temporal_host": "https://localhost:7233"}, "HOST: expected host:port"),
        ({"temporal_host": "me:secret@localhost:7233"}, "HOST: expected host:port"),
        ({"temporal_host": "localhost:99999"}, "HOST: expected host:port"),
        ({"temporal_host": "local<host:7233"}, "HOST: expected host:port"),
        ({"temporal_workflow_prefix": "p" * 744}, "PREFIX: expected at most 743 bytes"),
        ({"temporal_task_queue": "queue "}, "TASK_QUEUE: expected"),
        ({"temporal_task_queue": "/_sys/queue"}, "keeps this name"),
        ({"temporal_api_key": " "}, "API_KEY: expected"),
        ({"temporal_api_key": "secret\nkey"}, "API_KEY: expected"),
        ({"temporal_tls_cert": "relay.pem"}, "also set TURNSTREAM_TEMPORAL_TLS_KEY"),
        ({"temporal_tls_key": "relay.key"}, "also set TURNSTREAM_TEMPORAL_TLS_CERT"),
        ({"temporal_tls_ca": "secret, pasted"}, "TLS_CA: cannot read the file"),
        ({"temporal_tls_ca": __file__}, "TLS_CA: expected PEM"),
        ({"temporal_tls_ca": __file__, "temporal_tls": False}, "TLS is false"),
        ({"redis_url": "localhost:6379"}, "REDIS_URL: expected"),
        ({"redis_url": "redis://:secret@localhost:port"}, "REDIS_URL: expected"),
    ],
)
def test_a_wrong_setting_is_named(settings, complaint):
    assert complaint in complaint_about(**settings)


@pytest.mark.parametrize("host", ["[::1]:7233", "127.0.0.1:7233", "my_temporal-1.localhost:7233"])
def test_a_host_may_be_a_name_or_an_address(host):
    assert Target.of(settings_of(mirror_variables(host))).host == host


def test_a_key_must_be_the_certificates(tmp_path):
    authority = Authority(tmp_path, "authority")
    (cert, _), (_, key) = authority.issue("one"), authority.issue("other")
    assert "its unencrypted key" in complaint_about(temporal_tls_cert=cert, temporal_tls_key=key)
