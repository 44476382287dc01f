import re
from dataclasses import fields
from pathlib import Path

import pytest

from turnstream.errors import TurnstreamError
from turnstream.settings import RESERVED_KAFKA_PROPERTIES, EmitterSettings, ReaderSettings, Settings


def load(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"TURNSTREAM_{name}", value)
    return Settings.load()


def test_topics_follow_the_app_id_unless_named(monkeypatch):
    settings = load(monkeypatch, APP_ID="shop", REJECTS_TOPIC="dead-letters", SCHEMAS_TOPIC="")
    assert (settings.turn_usage_topic, settings.rejects_topic) == ("shop.turn-usage", "dead-letters")
    assert settings.schemas_topic == "shop.schemas"


@pytest.mark.parametrize(
    ("consumer", "legacy", "projection"),
    [
        ("", "false", "off"),
        ("", "true", "legacy"),
        ("model-events-v1", "true", "legacy"),
        ("model-events-v1", "", "whole"),
    ],
)
def test_the_feed_follows_the_acknowledgement(monkeypatch, consumer, legacy, projection):
    assert load(monkeypatch, MODEL_EVENT_CONSUMER=consumer, LEGACY_EVENTS=legacy).projection == projection


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("MODEL_EVENT_CONSUMER", "model-events-v2", "MODEL_EVENT_CONSUMER"),
        ("GRACE_SECONDS", "soon-ish", "GRACE_SECONDS"),
        ("IDLE_SECONDS", "nan", "IDLE_SECONDS"),
        ("BROKERS", "user:hunter2@localhost:9092", "BROKERS"),
        ("KAFKA_SASL_PASSWORD", "hunter\udcff", "KAFKA_SASL_PASSWORD"),
        ("APP_ID", "two words", "APP_ID"),
        ("REJECTS_TOPIC", "turnstream.observations", "OBSERVATIONS_TOPIC"),
        ("TEMPORAL_HOST", "127.0.0.1:7233", "TEMPORAL_NAMESPACE and TURNSTREAM_TEMPORAL_TASK_QUEUE"),
        ("KAFKA_ISOLATION_LEVEL", "read_uncommitted", "KAFKA_ISOLATION_LEVEL"),
        ("KAFKA_TOPIC_REQUEST_REQUIRED_ACKS", "-2", "KAFKA_TOPIC_REQUEST_REQUIRED_ACKS"),
        ("KAFKA", "not-json", "KAFKA"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not_repeated(monkeypatch, name, value, named):
    with pytest.raises(TurnstreamError, match=f"TURNSTREAM_{named}") as caught:
        load(monkeypatch, **{name: value})
    assert value not in str(caught.value)


def test_kafka_properties_pass_through_and_stay_out_of_repr(monkeypatch):
    settings = load(monkeypatch, KAFKA_SASL_PASSWORD="hunter2", REDIS_URL="redis://:hunter2@localhost")
    assert settings.kafka == {"sasl.password": "hunter2"}
    assert "hunter2" not in repr(settings)


def test_the_library_ignores_settings_that_it_does_not_use(monkeypatch):
    for name, value in {"GRACE_SECONDS": "soon", "TEMPORAL_HOST": "t:1", "DATA_DIR": "\udcff"}.items():
        monkeypatch.setenv(f"TURNSTREAM_{name}", value)
    assert ReaderSettings.load(app_id="shop", observations_topic="a b").turn_usage_topic == "shop.turn-usage"
    assert EmitterSettings.load(app_id="shop", partitions=0).observations_topic == "shop.observations"
    with pytest.raises(TurnstreamError, match="TOOL_CALLS_TOPIC"):
        EmitterSettings.load(tool_calls_topic="a b")


@pytest.mark.parametrize("service", ["KAFKA", "KAFKA_BOOTSTRAP", "GATEWAY", "SERVE", "WEB"])
def test_what_kubernetes_sets_for_a_service_is_no_setting(monkeypatch, service):
    links = {
        "SERVICE_HOST": "127.0.0.9",
        "SERVICE_PORT": "9092",
        "SERVICE_PORT_TCP_CLIENTS": "9092",
        "PORT": "tcp://127.0.0.9:9092",
        "PORT_9092_TCP": "tcp://127.0.0.9:9092",
        "PORT_9092_TCP_ADDR": "127.0.0.9",
    }
    without = load(monkeypatch, KAFKA_SASL_KERBEROS_SERVICE_NAME="kafka")
    assert without.kafka == {"sasl.kerberos.service.name": "kafka"}
    assert load(monkeypatch, **{f"{service}_{name}": value for name, value in links.items()}) == without


def test_trace_labels_are_a_list(monkeypatch):
    assert load(monkeypatch, TRACE_LABELS="tenant.id, team,").trace_labels == ("tenant.id", "team")


def test_the_docs_list_every_setting_and_every_refused_property():
    quoted = set(
        re.findall(r"`([\w.]+)`", (Path(__file__).parents[2] / "docs/reference/settings.md").read_text())
    )
    assert {one.name.upper() for one in fields(Settings)} - {"KAFKA"} <= quoted
    assert quoted >= RESERVED_KAFKA_PROPERTIES


def test_values_are_read_as_people_write_them(monkeypatch):
    given = {"LEGACY_EVENTS": "Yes", "TEMPORAL_TLS": "OFF", "LOG_LEVEL": "DEBUG", "GRACE_SECONDS": "0.5"}
    settings = load(monkeypatch, DATA_DIR="a b", SERVE_TOKEN="123", **given)
    assert (settings.legacy_events, settings.temporal_tls, settings.log_level) == (True, False, "debug")
    assert (settings.grace_seconds, settings.data_dir) == (0.5, Path("a b"))
    assert settings.serve_token.get_secret_value() == "123"
    assert Settings.load(serve_token=None, data_dir=Path("c")).serve_token is None
