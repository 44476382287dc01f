"""Rejects to their topic, and to the metrics and the log once they are committed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import get_args

import msgspec

from turnstream import metrics
from turnstream.log_format import ThrottledLog
from turnstream.model.reject import Reject, RejectReason
from turnstream.runtime.batch import BY_KEY, Batch, Outgoing


class Rejects:
    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._throttled = ThrottledLog()
        for reason in get_args(RejectReason):
            metrics.REJECTS.labels(reason)

    def send(self, batch: Batch, rejects: list[Reject]) -> None:
        if rejects:
            batch.send(self._records, rejects)
            batch.after_commit(partial(self._report, rejects))

    def _records(self, rejects: Sequence[Reject]) -> Iterator[Outgoing]:
        for value in map(msgspec.json.encode, rejects):
            yield self._topic, value, None, BY_KEY, None

    def _report(self, rejects: list[Reject]) -> None:
        for reason, count in Counter(reject.reason for reject in rejects).items():
            metrics.REJECTS.labels(reason).inc(count)
            one = next(reject for reject in rejects if reject.reason == reason)
            self._throttled.warning(
                f"records rejected as {reason}",
                count=count,
                detail=one.detail,
                runtime_job_id=one.runtime_job_id,
                partition=one.partition,
                offset=one.offset,
            )
