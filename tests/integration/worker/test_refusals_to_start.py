import socket

import pytest
from confluent_kafka.admin import NewPartitions, NewTopic

from tests.support.cluster import Topics, settings_of
from tests.support.processes import run_cli
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics
from turnstream.local import free_port
from turnstream.runtime.changelog import Changelog


@pytest.fixture
def refusal(environment, tmp_path):
    def run(**variables):
        variables = {
            "DATA_DIR": tmp_path / "data",
            "WEB_PORT": free_port(),
            "LOG_LEVEL": "error",
            **variables,
        }
        ended = run_cli(
            environment | {f"TURNSTREAM_{name}": str(value) for name, value in variables.items()}, "worker"
        )
        assert (ended.returncode, ended.stderr.count("\n")) == (2, 1), ended.stderr
        return ended.stderr

    return run


def create(environment, suffix, partitions, **config):
    settings = settings_of(environment)
    admin = clients.admin(settings)
    name = settings.topics[suffix]
    admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
    topics.ensure(admin, settings, [name])


def test_an_unreachable_broker(refusal):
    assert "cannot reach Kafka at 127.0.0.1:" in refusal(BROKERS=f"127.0.0.1:{free_port()}")


def test_an_unknown_kafka_property(refusal):
    assert "no.such.thing" in refusal(KAFKA_NO_SUCH_THING="1")


def test_a_port_in_use(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "TURNSTREAM_WEB_PORT" in refusal(WEB_PORT=taken.getsockname()[1])


def test_a_changelog_that_is_not_compacted(environment, refusal):
    create(environment, "turns-changelog", 4, **{"cleanup.policy": "compact,delete"})
    assert "set its cleanup.policy to compact" in refusal()


def test_a_cluster_that_leaves_out_settings_of_the_changelog(environment, monkeypatch):
    app, told = Topics(environment), {}
    monkeypatch.setattr(topics, "config", lambda *_: told)
    with pytest.raises(TurnstreamError, match="set its cleanup"):
        Changelog.check(app.settings, app.admin, app.settings.observations_topic)
    told["cleanup.policy"] = "compact"
    assert (
        Changelog.check(app.settings, app.admin, app.settings.observations_topic).tombstone_seconds == 86400
    )


def test_input_with_fewer_partitions_than_the_changelog(environment, refusal):
    create(environment, "turns-changelog", 4, **{"cleanup.policy": "compact"})
    create(environment, "observations", 2)
    assert "has 2 partitions and needs 4" in refusal()


def test_a_data_folder_in_use_and_then_a_changelog_that_has_grown(environment, refusal, workers):
    first = workers(environment).wait_ready()
    assert "another worker is using" in refusal(DATA_DIR=first.data_dir)
    first.kill()
    app = Topics(environment)
    grown = [
        NewPartitions(name, 6) for name in (app.settings.changelog_topic, app.settings.observations_topic)
    ]
    for answer in app.admin.create_partitions(grown).values():
        answer.result()
    assert "had 4 partitions at the first start and has 6 now" in refusal()
