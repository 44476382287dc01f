"""Which settings of a topic put the guarantee at risk. It does no I/O."""

from collections.abc import Iterator, Mapping

from turnstream.monitoring.findings import Verdict
from turnstream.settings import Settings

_DAY_SECONDS = 86_400
_SMALLEST_RECORD_LIMIT = 1_000_000


def judge(settings: Settings, topic: str, config: Mapping[str, str], replicas: int) -> Iterator[Verdict]:
    """Yields nothing for a topic that is fit. A hosted cluster may leave any setting out."""
    yield from _cleanup(settings, topic, config.get("cleanup.policy"))
    if config.get("cleanup.policy") == "delete" and "retention.ms" in config:
        yield from _retention(settings, topic, int(config["retention.ms"]))
    is_limited = config.get("cleanup.policy") == "delete" and int(config.get("retention.bytes", -1)) >= 0
    if is_limited and topic in (*_inputs(settings), settings.turn_usage_topic):
        yield "warn", "a burst may delete records before they are read; set retention.bytes=-1"
    if int(config.get("min.insync.replicas", 1)) > replicas:
        yield "warn", f"min.insync.replicas is above its {replicas} replicas; lower it, or add replicas"
    elif replicas >= 3 and config.get("min.insync.replicas") == "1":
        yield "warn", "a committed record may have only one copy; set min.insync.replicas=2"
    if config.get("unclean.leader.election.enable") == "true":
        yield "fail", "a failover may lose committed records; set unclean.leader.election.enable=false"
    if int(config.get("max.message.bytes", _SMALLEST_RECORD_LIMIT)) < _SMALLEST_RECORD_LIMIT:
        yield (
            "fail",
            f"a large batch would be refused; set max.message.bytes={_SMALLEST_RECORD_LIMIT} or more",
        )


def _inputs(settings: Settings) -> tuple[str, str]:
    return settings.observations_topic, settings.spans_topic


def _cleanup(settings: Settings, topic: str, policy: str | None) -> Iterator[Verdict]:
    if policy is None:
        return
    if topic in (settings.changelog_topic, settings.traces_changelog_topic, settings.schemas_topic):
        if policy != "compact":
            yield "fail", "retention would delete what is still needed; set cleanup.policy=compact"
    elif "compact" in policy and topic != settings.turn_usage_topic:  # a summary's key is its own
        yield "fail", "compaction would keep only one record for each key; set cleanup.policy=delete"


def _retention(settings: Settings, topic: str, millis: int) -> Iterator[Verdict]:
    if topic not in _inputs(settings):
        return
    kept = "for ever" if millis < 0 else f"for {_days(millis / 1000)}"
    if millis < 0 or millis / 1000 > settings.closed_retention_seconds:
        yield (
            "warn",
            f"input is kept {kept} and closed turns for {_days(settings.closed_retention_seconds)}, so a "
            "replay could summarise a turn twice; lower retention.ms, or raise "
            "TURNSTREAM_CLOSED_RETENTION_SECONDS",
        )
    elif millis / 1000 < _DAY_SECONDS:
        yield "warn", f"input is kept {kept}, so a longer outage of the workers loses it; raise retention.ms"


def _days(seconds: float) -> str:
    return f"{round(seconds / _DAY_SECONDS, 4):,g} days"
