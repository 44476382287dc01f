"""Which settings of a topic put the guarantee at risk. It does no I/O."""

import math
from collections.abc import Iterator, Mapping

from turnstream.kafka import topics
from turnstream.monitoring.findings import Verdict
from turnstream.settings import Settings

_DAY_SECONDS = 86_400
_SMALLEST_RECORD_LIMIT = 1_000_000
_HISTORY_DAYS = 62  # last month stays whole until the end of this one
_DAYS_BEFORE_ARCHIVED = 7


def judge(settings: Settings, topic: str, config: Mapping[str, str], replicas: int) -> Iterator[Verdict]:
    """Yields nothing for a topic that is fit. A hosted cluster may leave any setting out."""
    yield from _cleanup(settings, topic, config.get("cleanup.policy"))
    seconds = _retention_seconds(config)
    if seconds is not None and topic in _inputs(settings):
        yield from _input_retention(settings, seconds)
    if seconds is not None and topic in _history(settings):
        yield from _history_retention(settings, seconds)
    is_limited = "delete" in config.get("cleanup.policy", "") and int(config.get("retention.bytes", -1)) >= 0
    if is_limited and topic in (*_inputs(settings), *_history(settings)):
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


def judge_revisions(revisions: Mapping[str, str], summaries: Mapping[str, str]) -> Iterator[Verdict]:
    """Of the two topics' settings. A summary that outlives its revisions would go back to its old figures."""
    kept, needed = _retention_seconds(revisions), _retention_seconds(summaries)
    if kept is not None and needed is not None and kept < needed:
        yield (
            "fail",
            f"revisions are kept {_span(kept)} and summaries {_span(needed)}, so corrections would be lost; "
            f"set retention.ms={-1 if needed == math.inf else round(needed * 1000)}",
        )


def _history(settings: Settings) -> tuple[str, str]:
    return settings.turn_usage_topic, settings.revisions_topic


def _inputs(settings: Settings) -> tuple[str, str]:
    return settings.observations_topic, settings.spans_topic


def _cleanup(settings: Settings, topic: str, policy: str | None) -> Iterator[Verdict]:
    if policy is None:
        return
    wanted = {spec.name: spec.config["cleanup.policy"] for spec in topics.specs(settings)}
    if wanted.get(topic) == "compact" or topic == settings.alerts_topic:
        if policy != "compact":
            yield "fail", "retention would delete what is still needed; set cleanup.policy=compact"
    elif "compact" in policy and topic != settings.turn_usage_topic:  # a summary's key is its own
        yield "fail", "compaction would keep only one record for each key; set cleanup.policy=delete"


def _retention_seconds(config: Mapping[str, str]) -> float | None:
    """None if the cluster does not say."""
    if config.get("cleanup.policy") == "compact":
        return math.inf
    if "retention.ms" not in config:
        return None
    return math.inf if (millis := int(config["retention.ms"])) < 0 else millis / 1000


def _input_retention(settings: Settings, seconds: float) -> Iterator[Verdict]:
    kept = f"input is kept {_span(seconds)}"
    if seconds > settings.closed_retention_seconds:
        yield (
            "warn",
            f"{kept} and closed turns {_span(settings.closed_retention_seconds)}, so a replay could "
            "summarise a turn twice; lower retention.ms, or raise TURNSTREAM_CLOSED_RETENTION_SECONDS",
        )
    elif seconds < _DAY_SECONDS:
        yield "warn", f"{kept}, so a longer outage of the workers loses it; raise retention.ms"


def _history_retention(settings: Settings, seconds: float) -> Iterator[Verdict]:
    kept = f"its records are kept {_span(seconds)}"
    if settings.archive_url is None and seconds < _HISTORY_DAYS * _DAY_SECONDS:
        yield (
            "fail",
            f"{kept}, too short for monthly budgets and reports; raise retention.ms to {_HISTORY_DAYS} days "
            "or more, or run `turnstream archive` with TURNSTREAM_ARCHIVE_URL",
        )
    elif seconds < _DAYS_BEFORE_ARCHIVED * _DAY_SECONDS:
        yield "warn", f"{kept}, so a longer outage of the archive loses them; raise retention.ms"


def _span(seconds: float) -> str:
    return "for ever" if seconds == math.inf else f"for {round(seconds / _DAY_SECONDS, 4):,g} days"
