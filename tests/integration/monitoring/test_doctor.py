import json

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from tests.integration.monitoring.tools import doctor
from tests.integration.relay.scene import mirror_variables
from tests.support.cluster import Topics, settings_of
from tests.support.processes import TURNSTREAM, run_cli
from tests.support.registry import schema_registry
from tests.support.waiting import wait_for
from turnstream.kafka import clients, offsets
from turnstream.kafka.topics import config, ensure, find
from turnstream.local import free_port
from turnstream.runtime.changelog import Changelog


def alter(topics, topic, name, value):
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    topics.admin.incremental_alter_configs([resource])[resource].result()
    wait_for(lambda: config(topics.admin, topic)[name] == value, "the new setting")


def test_before_the_first_start_it_only_warns_and_creates_nothing(environment):
    settings = settings_of(environment)
    problems = doctor(environment)
    assert problems.keys() == {*settings.topics.values(), f"group {settings.app_id}"}
    assert all(text.startswith("warn") and "start" in text for text in problems.values())
    admin = clients.admin(settings)
    assert not any(find(admin, name) for name in settings.topics.values())


def test_it_names_each_topic_setting_to_fix_and_writes_no_record(environment):
    topics = Topics(environment)
    settings = topics.settings
    alter(topics, settings.observations_topic, "retention.ms", str(90 * 86_400_000))
    alter(topics, settings.job_events_topic, "cleanup.policy", "compact")
    alter(topics, settings.revisions_topic, "retention.ms", str(100 * 86_400_000))

    problems = doctor(environment, "--only", "kafka", code=1)

    assert "90 days and closed turns for 30 days" in problems.pop(settings.observations_topic)
    assert "cleanup.policy=delete" in problems.pop(settings.job_events_topic)
    assert "100 days and summaries for 400 days" in problems.pop(settings.revisions_topic)
    assert problems.keys() == {f"group {settings.app_id}"}
    assert offsets.ends(topics.admin, settings.changelog_topic, [0]) == {0: 0}


def test_it_finds_partitions_added_to_the_changelog(environment):
    topics = Topics(environment)
    name = topics.settings.changelog_topic
    Changelog.check(topics.settings, topics.admin, topics.settings.observations_topic)
    topics.admin.create_partitions([NewPartitions(name, 5)])[name].result()
    wait_for(lambda: find(topics.admin, name).partitions == 5, "the new partition")
    assert "had 4 partitions at the first start" in doctor(environment, code=1)["ownership"]


def test_a_whole_set_up_is_healthy_once_its_workers_run(environment, temporal, redis_server, workers):
    with schema_registry() as (url, _):
        environment |= mirror_variables(temporal.address) | {
            "TURNSTREAM_TEMPORAL_TASK_QUEUE": environment["TURNSTREAM_APP_ID"],
            "TURNSTREAM_SCHEMA_REGISTRY_URL": url,
            "TURNSTREAM_REDIS_URL": redis_server.url,
        }
        problems = doctor(environment, code=1)
        assert "start `turnstream trajectory-worker`" in problems["temporal"]
        assert "start a worker" in problems["registry"]

        workers(environment, command=(*TURNSTREAM, "trajectory-worker"))
        workers(environment).wait_ready()
        wait_for(lambda: run_cli(environment, "doctor", "--only", "temporal").returncode == 0, "a poller")
        assert doctor(environment) == {}

    environment["TURNSTREAM_TEMPORAL_NAMESPACE"] = "misspelt"
    assert "cannot use namespace misspelt" in doctor(environment, "--only", "temporal", code=1)["temporal"]


def test_every_service_that_is_down_is_reported_without_its_secret(environment):
    closed = f"127.0.0.1:{free_port()}"
    environment |= mirror_variables(closed) | {
        "TURNSTREAM_TEMPORAL_API_KEY": "s3cret",
        "TURNSTREAM_SCHEMA_REGISTRY_URL": f"http://user:s3cret@{closed}",
        "TURNSTREAM_REDIS_URL": f"redis://user:s3cret@{closed}/0",
    }
    problems = doctor(environment, code=1)
    assert all(problems[check].startswith("fail") for check in ("registry", "redis", "temporal"))
    assert "s3cret" not in str(problems)


@pytest.mark.chaos
def test_without_a_broker_the_other_checks_still_run():
    run = run_cli({"TURNSTREAM_BROKERS": f"127.0.0.1:{free_port()}"}, "doctor")
    assert (run.returncode, run.stdout.count('"ok"')) == (1, 7)
    assert "Check TURNSTREAM_BROKERS" in run.stdout


def test_it_and_lag_cover_traces_once_their_topic_exists(environment, workers):
    topics = Topics(environment)
    settings = topics.settings

    def lagging_groups():
        return {json.loads(line)["group"] for line in run_cli(environment, "lag").stdout.splitlines()}

    assert lagging_groups() == {settings.app_id}
    ensure(topics.admin, settings, [settings.spans_topic])
    assert lagging_groups() == {settings.app_id, settings.assemble_group}
    problems = doctor(environment, "--only", "kafka")
    assert "no worker" in problems[f"group {settings.assemble_group}"]
    assert "does not exist yet" in problems[settings.traces_changelog_topic]

    workers(environment)
    wait_for(lambda: doctor(environment, "--only", "kafka") == {}, "a worker for the traces")
    alter(topics, settings.traces_changelog_topic, "cleanup.policy", "delete")
    assert "cleanup.policy=compact" in doctor(environment, code=1)[settings.traces_changelog_topic]


def test_it_names_a_mistake_in_the_budgets(tmp_path):
    (file := tmp_path / "budgets.toml").write_text("[[budget]]\namout = 3\n")
    assert (
        "line 2: budget.amout"
        in doctor({"TURNSTREAM_BUDGETS_FILE": str(file)}, "--only", "budgets", code=1)["budgets"]
    )
