"""Feeds a reply's bytes to the reader of its format."""

from collections.abc import Mapping
from typing import Any

from turnstream.providers.calls import CallReader
from turnstream.providers.fields import fields
from turnstream.providers.formats import CALL_READERS
from turnstream.providers.http import bedrock
from turnstream.providers.http.framing import AwsEvents, Framing, ServerSentEvents, WholeJson
from turnstream.providers.http.requests import ModelRequest

_READ_AS = {"bedrock-anthropic": "anthropic", "bedrock-invoke": "bedrock", "gemini-embeddings": "gemini"}
# What a reply calls each thing that a request may ask for.
_SHOWN_AS = {
    "service_tier": ("service_tier", "serviceTier", "trafficType"),
    "requested_tier": ("service_tier", "serviceTier", "trafficType"),
    "speed": ("speed",),
    "inference_geo": ("inference_geo",),
    "latency": ("performanceConfig",),
}


class Reply:
    """A successful reply. It has a `reader` once its first bytes show whether it is a stream."""

    # Some record was of the request's format.
    is_recognised = False
    _framing: Framing | None = None
    reader: CallReader | None = None
    _reader: CallReader

    def __init__(self, request: ModelRequest, format: str, headers: Mapping[str, str]) -> None:
        self._request, self._format, self._headers = request, format, headers
        if format in ("bedrock-anthropic", "bedrock-invoke"):
            request.price_context.update(bedrock.price_context(headers))

    @property
    def may_lack_counts(self) -> bool:
        """Google's embeddings and Bedrock's image models send none, and that is no fault."""
        return self._format in ("bedrock-invoke", "gemini-embeddings")

    def feed(self, data: bytes) -> bool:
        """True once nothing more can come. Raises `ValueError` for an event that is not what it claims."""
        if (framing := self._framing or self._start(data)) is None:
            return False
        if records := framing.feed(data):
            self._read(records)
            return framing.is_done or self._reader.closed
        return framing.is_done

    def end(self) -> None:
        if self._framing is None:
            return
        if self._format == "bedrock-invoke" and not isinstance(self._framing, AwsEvents):
            self._feed(bedrock.counts_in_headers(self._headers, self._request.model))
        else:
            self._read(self._framing.end())

    def _start(self, data: bytes) -> Framing | None:
        """Goes by the first byte, since some servers mislabel a stream, or ignore the request for one."""
        if not (first := data[:1024].lstrip(b" \r\n\t\xef\xbb\xbf")[:1]):
            return None
        reader = CALL_READERS[_READ_AS.get(self._format, self._format)](streaming=first != b"{")
        self._reader = self.reader = reader
        if first in b"{[":
            self._framing = WholeJson(reader.needs)
        elif "amazon.eventstream" in self._headers.get("content-type", ""):
            self._framing = AwsEvents(_has_metrics if self._format == "bedrock-invoke" else reader.needs)
        else:
            self._framing = ServerSentEvents(reader.needs)
        return self._framing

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
        if record and not self._reader.is_filler(record) and self._reader.accepts(record):
            self.is_recognised = True
            if self._request.price_context:
                _forget_what_is_shown(self._request.price_context, record)
            self._reader.feed(record)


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
