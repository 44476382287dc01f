"""A topic's committed records, decoded for people."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from confluent_kafka import Message

from turnstream.cli import views
from turnstream.cli.output import Columns, complain
from turnstream.kafka import schemas
from turnstream.kafka.framing import AvroReader, BadRecord
from turnstream.kafka.scanning import scan
from turnstream.model.decoding import UnknownKind, Unreadable, decode_event, decode_tool_call
from turnstream.settings import Settings

COLUMNS: dict[str, Columns] = {
    "turn-usage": views.SUMMARY,
    "job-events": views.JOB_EVENT,
    "rejects": views.REJECT,
    "schemas": views.SCHEMA,
    "observations": views.EVENT,
    "tool-calls": views.TOOL_CALL,
}


class Decoded:
    """`topic` is a key of `COLUMNS`. A record that cannot be read is reported, counted and passed over."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self.unreadable = 0
        self._settings = settings
        self._topic = topic

    def batches(self, *, follow: bool = False) -> Iterator[list[Any]]:
        decode = self._decoder()
        name = self._settings.topics[self._topic]
        for records in scan(self._settings, name, follow=follow):
            rows = []
            for record in records:
                try:
                    rows.append(decode(record))
                except (
                    Unreadable,
                    BadRecord,
                    UnknownKind,
                    msgspec.DecodeError,
                    UnicodeDecodeError,
                ) as problem:
                    self.unreadable += 1
                    why = problem if isinstance(problem, Unreadable | BadRecord) else "not a known record"
                    complain(f"{name}[{record.partition()}]@{record.offset()}: {why}")
            yield rows

    def _decoder(self) -> Callable[[Message], Any]:
        match self._topic:
            case "turn-usage":
                summaries = AvroReader(self._settings, schemas.packaged("TurnUsage"))
                return lambda record: views.as_json(summaries.read(record.value()))
            case "job-events":
                feed = AvroReader(self._settings, schemas.packaged("JobEvent"))
                return lambda record: feed.read(record.value())
            case "rejects":
                return _json
            case "schemas":
                return lambda record: {"fingerprint": (record.key() or b"").decode(), "schema": _json(record)}
            case "observations":
                return lambda record: msgspec.to_builtins(decode_event(record.value()))
            case _:
                return lambda record: decode_tool_call(record.value())


def _json(record: Message) -> Any:
    return msgspec.json.decode(record.value() or b"")
