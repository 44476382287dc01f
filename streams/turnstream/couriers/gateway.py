"""Carrying records to the gateway, which answers once Kafka has them."""

import random
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import msgspec

from turnstream.couriers.backlog import Lane, Record
from turnstream.couriers.courier import BUSY_SECONDS, Courier
from turnstream.couriers.link import GatewayLink, GatewayReply
from turnstream.errors import TurnstreamError
from turnstream.kafka.properties import message_timeout_seconds
from turnstream.model.times import to_datetime
from turnstream.settings import EmitterSettings

_BATCH_BYTES = 4 << 20
_SLOW_BATCH_BYTES = 32 << 10
_MOST_LISTED = 1000  # with more bad events than this, the gateway does not say which they are
_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 30
_SEND_SECONDS = 30


class _Rejected(msgspec.Struct):
    index: int
    detail: str


class _Taken(msgspec.Struct):
    accepted: int
    rejected: list[_Rejected]


class GatewayCourier(Courier):
    """One request at a time, so each topic's records stay in order."""

    recipient = "the gateway"

    def __init__(self, settings: EmitterSettings, **options: Any) -> None:
        self._link = GatewayLink(settings)
        self._allowed_bytes = self._timely_bytes = _BATCH_BYTES
        super().__init__(self._link.address, **options)

    def _recover(self, error: Exception) -> None:
        self._connection_trouble = str(error) if isinstance(error, TurnstreamError) else type(error).__name__
        for lane in tuple(self._lanes.values()):
            self._retry(lane, _RETRY_SECONDS)

    def _disconnect(self) -> None:
        self._link.close()

    def _step(self, lanes: Sequence[Lane], now: float) -> None:
        ready = [lane for lane in lanes if lane.backlog and now >= lane.retry_at]
        for lane in ready:
            with self._lock:
                while lane.sent_bytes < min(self._allowed_bytes, self._timely_bytes) and lane.backlog:
                    lane.send_next()
                records = list(lane.sent.values())
            if records:
                reply = self._link.post("/v1/events", b"\n".join(map(_dated, records)))
                with self._lock:
                    self._take_reply(lane, reply)
        if not ready:
            self._rest(now)

    def _take_reply(self, lane: Lane, reply: GatewayReply) -> None:
        self._connection_trouble, lane.trouble = None, None
        if (refusals := _refusals(reply, len(lane.sent))) is not None:
            self._timely_bytes = min(self._timely_bytes + lane.sent_bytes // 4, _BATCH_BYTES)
            for index, record in enumerate(list(map(lane.take_sent, list(lane.sent)))):
                if index in refusals:
                    self._lose(record, "refused", refusals[index])
                else:
                    self._acknowledge(record)
        elif reply.status == 413 or (reply.status == 400 and len(lane.sent) > _MOST_LISTED):
            # A proxy in between may have a lower limit than the gateway's.
            self._allowed_bytes = max(lane.sent_bytes // 2, 1)
            lane.take_back()
        else:
            lane.trouble, self.is_refused_entry = reply.problem, reply.status in (401, 403)
            asked = reply.headers.get("retry-after", "")
            self._retry(lane, min(int(asked), _LONGEST_RETRY_SECONDS) if asked.isdecimal() else 0)

    def _retry(self, lane: Lane, seconds: float) -> None:
        with self._lock:
            if lane.sent:  # on a slow link, a batch of the same size would time out again
                self._timely_bytes = max(lane.sent_bytes // 4, _SLOW_BATCH_BYTES)
            lane.take_back()
        # Spread out, so that a fleet of agents does not come back at one moment.
        lane.retry_at = time.monotonic() + max(seconds, _RETRY_SECONDS * random.uniform(0.5, 1))


def _dated(record: Record) -> bytes:
    """With the time that Kafka's timestamp would carry. An event's own comes later in it, and so wins."""
    _, _, value, millis, _, _ = record
    return b'{"occurred_at":%b,%b' % (msgspec.json.encode(to_datetime(millis)), value[1:])


def _refusals(reply: GatewayReply, records: int) -> dict[int, str] | None:
    """Why records were left out, by their place. None unless the reply accounts for every record."""
    if reply.status == 413 and records == 1:
        return {0: "the gateway, or a proxy before it, takes no request of its size"}
    try:
        taken = msgspec.json.decode(reply.body, type=_Taken)
    except msgspec.DecodeError:  # such as the sign-in page of a hotel's network
        return None
    if reply.status not in (200, 400) or taken.accepted + len(taken.rejected) != records:
        return None
    return {one.index: f"the gateway rejected it: {one.detail[:200]!r}" for one in taken.rejected}


def post_all(settings: EmitterSettings, records: Iterable[tuple[str, bytes, bytes]]) -> int:
    """Takes topics, keys and values. Returns how many, once Kafka has them all. Raises `TurnstreamError`."""
    failures: list[str] = []
    courier = GatewayCourier(
        settings,
        timeout_seconds=message_timeout_seconds(settings) or _SEND_SECONDS,
        on_loss=lambda reason, why, *_: failures.append(why),
    )

    def wait_for_room(most_bytes: int) -> None:
        while courier.queued_bytes > most_bytes and not (failures or courier.is_refused_entry):
            time.sleep(BUSY_SECONDS)
        if failures or courier.is_refused_entry:
            raise TurnstreamError(
                f"cannot send to the gateway ({failures[0] if failures else courier.trouble}); "
                f"{courier.delivered:,} records arrived. Sending events again is safe"
            )

    with closing(courier):
        for topic, key, value in records:
            courier.put(topic, key, value, None, False)
            wait_for_room(2 * _BATCH_BYTES)
        wait_for_room(0)
    return courier.delivered
