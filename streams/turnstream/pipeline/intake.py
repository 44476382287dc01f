"""A batch's records to the events that its partition owns. The rest are rejected, skipped or forwarded."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from confluent_kafka import Message, murmur2

from turnstream import metrics
from turnstream.accounting import Arrival
from turnstream.kafka.forwarding import HEADER, Place, forwarded_from
from turnstream.model.decoding import UnknownKind, Unreadable, decode_event
from turnstream.model.reject import Reject
from turnstream.pipeline.outputs import Outputs
from turnstream.runtime.batch import Batch, Outgoing
from turnstream.settings import Settings

_encode = msgspec.json.Encoder().encode


class EventReader:
    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self._app_id = settings.app_id
        self._topic = settings.observations_topic
        self._outputs = outputs

    def read(self, batch: Batch) -> Iterator[Arrival[Message | Place]]:
        """Read it to its end, which is when the rejects and forwarded events are added to the batch."""
        strays: list[Outgoing] = []
        rejects: list[Reject] = []
        skipped: Counter[str] = Counter()
        partition, owners = batch.partition, batch.table_partitions
        for record in batch.records:
            origin: Any = record
            millis = record.timestamp()[1]  # `timestamp_of`, without a call for each record
            timestamp = millis if millis >= 0 else None
            try:
                if first_place := forwarded_from(record):
                    if first_place.app != self._app_id:
                        skipped["other_app"] += 1
                        continue
                    origin, timestamp = first_place, first_place.timestamp
                event = decode_event(record.value())
            except UnknownKind:
                skipped["unknown_kind"] += 1
                continue
            except Unreadable as problem:
                rejects.append(self._outputs.reject(origin, problem.job_id, problem.reason, problem.detail))
                continue
            key = event.runtime_job_id.encode()
            owner = murmur2(key, owners)
            if owner == partition:
                yield key, event, timestamp, origin
            elif origin is record:
                place = Place(self._app_id, partition, record.offset() or 0, timestamp)
                strays.append((self._topic, _encode(event), key, owner, {HEADER: _encode(place)}))
            else:
                detail = f"header {HEADER}: expected it only on the partition that owns the turn"
                rejects.append(self._outputs.reject(origin, event.runtime_job_id, "invalid", detail))
        self._outputs.send_rejects(batch, rejects)
        if strays:
            batch.send(iter, strays)
            batch.after_commit(partial(metrics.FORWARDED.inc, len(strays)))
        for reason, count in skipped.items():
            batch.after_commit(partial(metrics.SKIPPED.labels(reason).inc, count))
