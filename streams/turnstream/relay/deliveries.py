"""Records to calls that are to be sent, and the three ends that one can meet: sent, rejected or expired."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from turnstream.log_format import ThrottledLog
from turnstream.metrics import MIRROR_DROPS, MIRROR_SENT, REJECTS
from turnstream.model.decoding import Unreadable, decode_tool_call
from turnstream.model.reject import Reject, RejectReason
from turnstream.model.tool_call import ToolCall
from turnstream.runtime.at_least_once import PendingRecord, Records

# Stored: open trajectories know their calls by ids made from it.
_CALL_IDS = uuid.UUID("5d0c1f0e-6f2b-4b8e-9a57-3c1e7a4d92b6")
_throttled = ThrottledLog()


@dataclass(slots=True, repr=False)
class Delivery:
    call: ToolCall
    pending: PendingRecord
    failures: int = 0

    @property
    def call_id(self) -> str:
        """From the record's place and not from its fields: two real calls can be equal."""
        pending = self.pending
        return str(uuid.uuid5(_CALL_IDS, f"{pending.claim.topic.id}/{pending.partition}/{pending.offset}"))

    def sent(self) -> None:
        self.pending.finish([MIRROR_SENT])

    def refused(self, status: str) -> None:
        detail = f"trace_id: Temporal refused a call of {self.call.trace_id} with {status.upper()}"
        _reject(self.pending, "refused", detail)


def read_tool_calls(records: Records) -> Iterator[Delivery]:
    """The valid calls; the other records become rejects."""
    for value, pending in records:
        try:
            call = decode_tool_call(value)
        except Unreadable as problem:
            _reject(pending, problem.reason, problem.detail)
        else:
            yield Delivery(call, pending)


def count_expired(offsets: int) -> None:
    MIRROR_DROPS.labels("expired").inc(offsets)


def _reject(pending: PendingRecord, reason: RejectReason, detail: str) -> None:
    where = pending.claim.topic.name, pending.partition, pending.offset
    _throttled.warning(
        "dropped a tool call", partition=where[1], offset=where[2], reason=reason, detail=detail
    )
    reject = Reject(*where, pending.timestamp, None, reason, detail)
    pending.finish([MIRROR_DROPS.labels(reason), REJECTS.labels(reason)], msgspec.json.encode(reject))
