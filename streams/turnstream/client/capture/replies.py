"""Feeds a reply's bytes to the reader of its format."""

from collections.abc import Mapping
from typing import Any

from turnstream.client.capture import bedrock
from turnstream.client.capture.asks import Ask
from turnstream.client.capture.framing import AwsEvents, Framing, ServerSentEvents, WholeJson
from turnstream.providers.calls import CallReader
from turnstream.providers.fields import fields
from turnstream.providers.formats import CALL_READERS

_READ_AS = {"bedrock-anthropic": "anthropic", "bedrock-invoke": "bedrock", "gemini-embeddings": "gemini"}
# What a reply calls each thing that a request may ask for.
_SHOWN_AS = {
    "service_tier": ("service_tier", "serviceTier", "trafficType"),
    "requested_tier": ("service_tier", "serviceTier", "trafficType"),
    "speed": ("speed",),
    "inference_geo": ("inference_geo",),
    "latency": ("performanceConfig",),
}


def new_reader(format: str, streaming: bool = True) -> CallReader:
    return CALL_READERS[_READ_AS.get(format, format)](streaming)


class Reply:
    """A successful reply. Raises `ValueError` for bytes that are not what they claim to be."""

    # Some record was of the request's format.
    is_recognised = False
    framing: Framing | None = None

    def __init__(self, ask: Ask, format: str, headers: Mapping[str, str], reader: CallReader) -> None:
        self._ask, self._format, self._headers, self.reader = ask, format, headers, reader
        if format in ("bedrock-anthropic", "bedrock-invoke"):
            ask.price_context.update(bedrock.price_context(headers))

    @property
    def may_lack_counts(self) -> bool:
        """Google's embeddings and Bedrock's image models send none, and that is no fault."""
        return self._format in ("bedrock-invoke", "gemini-embeddings")

    def feed(self, data: bytes) -> bool:
        """True once nothing more can come."""
        if (framing := self.framing or self._choose_framing(data)) is None:
            return False
        if records := framing.feed(data):
            self._read(records)
            return framing.is_done or self.reader.closed
        return framing.is_done

    def end(self) -> None:
        if self._format == "bedrock-invoke" and not isinstance(self.framing, AwsEvents):
            self._feed(bedrock.counts_in_headers(self._headers, self._ask.model))
        elif self.framing:
            records = self.framing.end()
            if not self.framing.is_stream and len(records) == 1:
                self.reader = new_reader(self._format, streaming=False)
            self._read(records)

    def _choose_framing(self, data: bytes) -> Framing | None:
        """By the first byte, since some servers mislabel a stream, or ignore the request for one."""
        if "amazon.eventstream" in self._headers.get("content-type", ""):
            self.framing = AwsEvents(_has_metrics if self._format == "bedrock-invoke" else self.reader.needs)
        elif first := data[:1024].lstrip(b" \r\n\t\xef\xbb\xbf")[:1]:
            self.framing = (WholeJson if first in b"{[" else ServerSentEvents)(self.reader.needs)
        return self.framing

    def _read(self, records: list[Any]) -> None:
        for record in records:
            if not isinstance(record, dict):
                continue
            if self._format == "bedrock-anthropic":
                record = bedrock.as_claude(record)
            elif self._format == "bedrock-invoke" and bedrock.METRICS in record:
                record = bedrock.counts_in_chunk(record)
            elif self._format == "bedrock" and "stopReason" in record:
                record["ResponseMetadata"] = {"RequestId": self._headers.get("x-amzn-requestid")}
            self._feed(record)

    def _feed(self, record: dict[str, Any] | None) -> None:
        if record and not self.reader.is_filler(record) and self.reader.accepts(record):
            self.is_recognised = True
            if self._ask.price_context:
                _forget_what_is_shown(self._ask.price_context, record)
            self.reader.feed(record)


def _has_metrics(event: bytes) -> bool:
    return bedrock.METRICS.encode() in event


def _forget_what_is_shown(asked: dict[str, str], record: dict[str, Any]) -> None:
    """What was served wins over what was asked for, and the reader reports that."""
    reply = fields(record.get("message") or record.get("response") or record.get("metadata"))
    places = [
        one for outer in (record, reply) for one in (outer, outer.get("usage"), outer.get("usageMetadata"))
    ]
    for key in list(asked):
        if any(fields(place).get(shown) for place in places for shown in _SHOWN_AS.get(key, ())):
            del asked[key]
