"""Records to calls that are to be sent, and the three ends that one can meet: sent, rejected or expired."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from turnstream.logs import Seldom
from turnstream.metrics import MIRROR_DROPS, MIRROR_SENT, REJECTS
from turnstream.model.decoding import Unreadable, decode_tool_call
from turnstream.model.reject import Reject, RejectReason
from turnstream.model.tool_call import ToolCall
from turnstream.runtime.at_least_once import Receipt, Records

# Stored: open trajectories know their calls by ids made from it.
_CALL_IDS = uuid.UUID("5d0c1f0e-6f2b-4b8e-9a57-3c1e7a4d92b6")
_seldom = Seldom()


@dataclass(slots=True, repr=False)
class Delivery:
    call: ToolCall
    receipt: Receipt
    failures: int = 0

    @property
    def call_id(self) -> str:
        """From the record's place and not from its fields: two real calls can be equal."""
        receipt = self.receipt
        return str(uuid.uuid5(_CALL_IDS, f"{receipt.claim.topic.id}/{receipt.partition}/{receipt.offset}"))

    def sent(self) -> None:
        self.receipt.finish([MIRROR_SENT])

    def refused(self, status: str) -> None:
        detail = f"trace_id: Temporal refused a call of {self.call.trace_id} with {status.upper()}"
        _reject(self.receipt, "refused", detail)


def read_tool_calls(records: Records) -> Iterator[Delivery]:
    """The valid calls; the other records become rejects."""
    for value, receipt in records:
        try:
            call = decode_tool_call(value)
        except Unreadable as problem:
            _reject(receipt, problem.reason, problem.detail)
        else:
            yield Delivery(call, receipt)


def count_expired(offsets: int) -> None:
    MIRROR_DROPS.labels("expired").inc(offsets)


def _reject(receipt: Receipt, reason: RejectReason, detail: str) -> None:
    where = receipt.claim.topic.name, receipt.partition, receipt.offset
    _seldom.warning("dropped a tool call", partition=where[1], offset=where[2], reason=reason, detail=detail)
    reject = Reject(*where, receipt.timestamp, None, reason, detail)
    receipt.finish([MIRROR_DROPS.labels(reason), REJECTS.labels(reason)], msgspec.json.encode(reject))
