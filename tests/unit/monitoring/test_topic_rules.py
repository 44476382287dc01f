import pytest

from turnstream.kafka import topics
from turnstream.monitoring.topic_rules import judge, judge_revisions
from turnstream.settings import Settings

DAY = 86_400_000


def verdicts(suffix, changes, replicas=1):
    settings = Settings.load()
    name = settings.topics[suffix]
    (spec,) = [spec for spec in topics.specs(settings) if spec.name == name]
    return list(judge(settings, name, spec.config | changes, replicas))


def test_topics_as_the_worker_creates_them_are_fit():
    assert {suffix for suffix in Settings.load().topics if not verdicts(suffix, {})} == {
        *Settings.load().topics
    }


def test_what_is_safe_is_left_alone():
    assert verdicts("turn-usage", {"cleanup.policy": "compact,delete"}) == []
    assert verdicts("observations", {"retention.ms": str(30 * DAY)}) == []
    assert verdicts("turn-usage", {"retention.bytes": "-1"}) == []
    assert verdicts("rejects", {"min.insync.replicas": "2"}, replicas=3) == []
    assert list(judge(Settings.load(), "turnstream.observations", {}, 3)) == []


@pytest.mark.parametrize(
    ("suffix", "changes", "replicas", "status", "advice"),
    [
        ("observations", {"retention.ms": str(31 * DAY)}, 1, "warn", "31 days and closed turns for 30 days"),
        ("observations", {"retention.ms": str(3650 * DAY)}, 1, "warn", "for 3,650 days"),
        ("observations", {"retention.ms": "-1"}, 1, "warn", "for ever"),
        ("observations", {"retention.ms": "3600000"}, 1, "warn", "raise retention.ms"),
        ("observations", {"retention.bytes": "1000000000"}, 1, "warn", "retention.bytes=-1"),
        ("observations", {"cleanup.policy": "compact,delete"}, 1, "fail", "cleanup.policy=delete"),
        ("turn-usage", {"retention.ms": str(7 * DAY)}, 1, "fail", "for 7 days, too short"),
        (
            "turn-usage",
            {"cleanup.policy": "compact,delete", "retention.ms": str(DAY)},
            1,
            "fail",
            "too short",
        ),
        ("revisions", {"retention.ms": str(31 * DAY)}, 1, "fail", "62 days"),
        ("revisions", {"cleanup.policy": "compact"}, 1, "fail", "cleanup.policy=delete"),
        ("open-turns", {"cleanup.policy": "delete"}, 1, "fail", "cleanup.policy=compact"),
        ("job-events", {"cleanup.policy": "compact"}, 1, "fail", "cleanup.policy=delete"),
        ("turns-changelog", {"cleanup.policy": "compact,delete"}, 1, "fail", "cleanup.policy=compact"),
        ("schemas", {"cleanup.policy": "delete"}, 1, "fail", "cleanup.policy=compact"),
        ("turn-usage", {"min.insync.replicas": "2"}, 1, "warn", "lower it"),
        ("turn-usage", {"min.insync.replicas": "1"}, 3, "warn", "min.insync.replicas=2"),
        ("turn-usage", {"unclean.leader.election.enable": "true"}, 3, "fail", "enable=false"),
        ("turns-changelog", {"max.message.bytes": "65536"}, 1, "fail", "max.message.bytes"),
    ],
)
def test_a_risky_setting_is_named_with_its_remedy(suffix, changes, replicas, status, advice):
    ((found, detail),) = verdicts(suffix, changes, replicas)
    assert (found, advice in detail) == (status, True), detail


def test_with_an_archive_the_topics_need_only_outlast_its_outages(monkeypatch):
    monkeypatch.setenv("TURNSTREAM_ARCHIVE_URL", "archive")
    assert verdicts("turn-usage", {"retention.ms": str(7 * DAY)}) == []
    assert [status for status, _ in verdicts("turn-usage", {"retention.ms": str(DAY)})] == ["warn"]


@pytest.mark.parametrize(
    ("summaries", "remedy"),
    [
        ({"retention.ms": str(400 * DAY)}, None),
        ({}, None),
        ({"retention.ms": str(401 * DAY)}, f"retention.ms={401 * DAY}"),
        ({"retention.ms": "-1"}, "retention.ms=-1"),
        ({"cleanup.policy": "compact", "retention.ms": "1"}, "retention.ms=-1"),
    ],
)
def test_revisions_must_be_kept_as_long_as_summaries(summaries, remedy):
    found = judge_revisions({"retention.ms": str(400 * DAY)}, summaries)
    assert [(status, detail.split()[-1]) for status, detail in found] == [("fail", remedy)] * bool(remedy)
