"""The one catalogue of metrics. Counters count committed work only; no label holds an id."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

# Apart from the default registry, so that an agent's process that exports its own shows none of these.
REGISTRY = CollectorRegistry()

M = TypeVar("M", Counter, Gauge, Histogram)


def _metric(kind: type[M], name: str, meaning: str, *labels: str, **options: Any) -> M:
    return kind(name, meaning, labels, namespace="turnstream", **{"registry": REGISTRY, **options})


class BulkHistogram(Collector):
    """Takes many values at once: `Histogram.observe` for each would cost a twentieth of the worker."""

    def __init__(self, name: str, meaning: str, bounds: Iterable[float]) -> None:
        self._name = f"turnstream_{name}"
        self._meaning = meaning
        self._totals = dict.fromkeys([*bounds, math.inf], 0), 0.0
        REGISTRY.register(self)

    def observe_all(self, values: Iterable[float]) -> None:
        ordered = sorted(values)
        counts, total = self._totals
        counts = {bound: count + bisect_right(ordered, bound) for bound, count in counts.items()}
        self._totals = counts, total + sum(ordered)

    def collect(self) -> list[Metric]:
        counts, total = self._totals
        buckets = [(floatToGoString(bound), count) for bound, count in counts.items()]  # type: ignore[no-untyped-call]
        return [HistogramMetricFamily(self._name, self._meaning, buckets, total)]


EVENTS = _metric(Counter, "events_total", "Events accepted into a turn.", "kind")
DUPLICATES = _metric(Counter, "duplicates_total", "Events dropped because they were seen before.")
REJECTS = _metric(Counter, "rejects_total", "Records written to the rejects topic.", "reason")
SKIPPED = _metric(Counter, "skipped_total", "Records of an unknown kind, or another app's copies.", "reason")
FORWARDED = _metric(Counter, "forwarded_total", "Events sent on to the partition that owns their turn.")
SUMMARIES = _metric(
    Counter,
    "summaries_total",
    "Turns closed: `per_call_sum` with an input and an output total, `empty` with no call, else `unknown`.",
    "accounting",
    "unknown_reason",
)
TOKENS = _metric(Counter, "tokens_total", "Tokens seen in closed turns: a lower bound.", "kind")
COST = _metric(Counter, "cost_usd_total", "What closed turns cost, in US dollars: a lower bound.")
TURN_COSTS = _metric(
    Counter, "turn_costs_total", "Closed turns that are not empty, by why they lack a cost.", "unknown_reason"
)
OCCUPANCY = BulkHistogram(
    "context_occupancy_percent",
    "How full the context window was when a turn closed.",
    (10, 25, 50, 75, 90, 100),
)
OPEN_TURNS = _metric(Gauge, "open_turns", "Open turns, by the feed that they opened under.", "projection")

COMMIT_SECONDS = _metric(
    Histogram,
    "commit_seconds",
    "How long a transaction took.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
COMMIT_AGE = _metric(Gauge, "commit_age_seconds", "Time since the accounting last committed, or started.")
ABORTS = _metric(Counter, "aborts_total", "Times that uncommitted work was dropped and done again.", "cause")
ASSIGNED = _metric(Gauge, "assigned_partitions", "Input partitions that this worker holds.", "group")
BLOCKED = _metric(Gauge, "blocked_partitions", "Those of them held up by a batch it cannot unpack.", "group")
RESTORE_REMAINING = _metric(Gauge, "restore_remaining_records", "Changelog offsets still to be restored.")
RESTORED = _metric(Counter, "restored_records_total", "Changelog records read into the store.")
STORE_BYTES = _metric(Gauge, "store_bytes", "The size of this worker's open stores.")
TOPICS_DELETED = _metric(
    Counter, "topics_deleted_total", "Times that a topic was deleted under a running worker.", "topic"
)
INPUT_LOST = _metric(Counter, "input_lost_records_total", "Offsets that left a topic unread.", "topic")

MIRROR_SENT = _metric(Counter, "mirror_sent_total", "Tool calls that Temporal accepted.")
MIRROR_DROPS = _metric(Counter, "mirror_drops_total", "Tool calls that will never be sent.", "reason")
MIRROR_RETRIES = _metric(Counter, "mirror_retries_total", "Attempts that failed and were repeated.", "reason")
MIRROR_WAIT = _metric(Counter, "mirror_wait_seconds_total", "Time spent waiting for the rate bound.")
MIRROR_PENDING = _metric(Gauge, "mirror_pending", "Tool calls read and not yet sent.")
RELAY_RESTARTS = _metric(Counter, "relay_restarts_total", "Times that the relay agent was restarted.")

GATEWAY_REQUESTS = _metric(Counter, "gateway_requests_total", "Requests answered.", "route", "status")
GATEWAY_ACCEPTED = _metric(Counter, "gateway_accepted_total", "Spans or events that Kafka took.", "route")
GATEWAY_REJECTED = _metric(Counter, "gateway_rejected_total", "Bad spans or events left out.", "route")
GATEWAY_IN_FLIGHT = _metric(Gauge, "gateway_requests_in_flight", "Requests that are not answered yet.")
SPANS = _metric(Counter, "spans_total", "Spans assembled: accepted, repeated, late or capacity.", "result")
TRACES = _metric(Counter, "traces_total", "Traces closed: reported, or empty of calls and tools.", "result")

# `serve` registers the two that have no label. In any other process their 0 would fire an alert.
STORE_COMPLETE = _metric(
    Gauge, "serve_complete_timestamp_seconds", "When `serve` last had every summary.", registry=None
)
BUDGET_USED = _metric(Gauge, "budget_used_ratio", "The highest share spent, as a lower bound.", "budget")
BUDGET_VALUES = _metric(Gauge, "budget_values", "Label values over, unknown or ok.", "budget", "state")
BUDGETS_CHECKED = _metric(
    Gauge, "budgets_checked", "0 if the budgets file or the store could not be read.", registry=None
)

SERVE_REFUSED = _metric(Counter, "serve_refused_total", "Requests that `serve` refused because it was busy.")
ALERTS_RAISED = _metric(Counter, "alerts_raised_total", "Budget alerts written to their topic.", "threshold")
ALERTS_FAILING = _metric(Gauge, "alerts_failing", "1 while `serve` cannot keep the alerts' topic current.")
WEBHOOK_POSTS = _metric(Counter, "webhook_posts_total", "Attempts to post an alert: ok or failed.", "result")
WEBHOOK_WAITING = _metric(Gauge, "webhook_waiting_alerts", "Alerts that the webhook has yet to take.")

ARCHIVE_RECORDS = _metric(Counter, "archive_records_total", "Summaries and revisions archived.", "kind")
ARCHIVE_FAILURES = _metric(Counter, "archive_failures_total", "Attempts to update the archive that failed.")
ARCHIVE_GAPS = _metric(Gauge, "archive_gaps", "Stretches of records that expired before they were archived.")
# `archive` registers this one, for the same reason as above.
ARCHIVE_CURRENT_AT = _metric(
    Gauge, "archive_current_timestamp_seconds", "When the archive last had all of both topics.", registry=None
)

_PARTITION = ("group", "topic", "partition")
LAG_RECORDS = _metric(Gauge, "consumer_lag_records", "Offsets that a group has yet to process.", *_PARTITION)
LAG_SECONDS = _metric(Gauge, "consumer_lag_seconds", "The age of the oldest unprocessed record.", *_PARTITION)
LAG_OPEN = _metric(
    Gauge, "consumer_uncommitted_records", "Offsets held behind an open transaction.", *_PARTITION
)
LAG_OFFSET = _metric(Gauge, "consumer_offset", "The offset that a group would read next.", *_PARTITION)
LAG_MEASURED = _metric(Gauge, "lag_measured_timestamp_seconds", "When the lag was last measured in full.")
WORKER_GROUP = _metric(Gauge, "worker_group", "1 for each group that should have a worker.", "group")

# The Emitter registers these with its own process's default registry.
EMITTER_DROPS = _metric(
    Counter, "emitter_drops_total", "Records that an Emitter could not deliver.", "reason", registry=None
)
EMITTER_CALLS_OUTSIDE_TURNS = _metric(
    Counter,
    "emitter_calls_outside_turns_total",
    "Model requests that were made outside any open turn, and are in no summary.",
    registry=None,
)
EMITTER_LOST_TURNS = _metric(
    Counter, "emitter_lost_turns_total", "Ended turns whose outcome an Emitter dropped.", registry=None
)
