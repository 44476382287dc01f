"""A topic's committed records, decoded for people."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any, Literal

import msgspec
from confluent_kafka import Message

from turnstream.cli import views
from turnstream.cli.output import Columns, complain
from turnstream.kafka import schemas
from turnstream.kafka.scanning import scan
from turnstream.model.decoding import UnknownKind, Unreadable, decode_event, decode_tool_call
from turnstream.settings import Settings

COLUMNS: dict[str, Columns] = {
    "turn-usage": views.SUMMARY,
    "open-turns": views.OPEN_TURN,
    "revisions": views.REVISION,
    "job-events": views.JOB_EVENT,
    "rejects": views.REJECT,
    "schemas": views.SCHEMA,
    "observations": views.EVENT,
    "tool-calls": views.TOOL_CALL,
}

_Mask = Callable[[Any], Any]
"""Which rows of an Arrow table are wanted."""
_Attempt = tuple[list[Any], dict[int, object], list[bool] | None]
"""The wanted rows, by index what is wrong with some records, and which of the others are wanted."""
_SCHEMAS: dict[str, Literal["TurnUsage", "JobEvent", "Revision"]] = {
    "turn-usage": "TurnUsage",
    "open-turns": "TurnUsage",
    "revisions": "Revision",
    "job-events": "JobEvent",
}


def _json(record: Message) -> Any:
    return msgspec.json.decode(record.value() or b"")


_JSON_DECODERS: dict[str, Callable[[Message], Any]] = {
    "rejects": _json,
    "schemas": lambda record: {"fingerprint": (record.key() or b"").decode(), "schema": _json(record)},
    "observations": lambda record: decode_event(record.value()),
    "tool-calls": lambda record: decode_tool_call(record.value()),
}


class DecodedTopic:
    """`topic` is a key of `COLUMNS`. A record that cannot be read is reported, counted and passed over."""

    def __init__(self, settings: Settings, topic: str, mask: _Mask | None = None) -> None:
        self.name = settings.topics[topic]
        self.unreadable: set[tuple[int | None, int | None]] = set()
        self._settings = settings
        self._has_deletions = topic == "open-turns"
        self._attempt = (
            partial(_one_by_one, _JSON_DECODERS[topic])
            if topic in _JSON_DECODERS
            else _avro(settings, topic, mask)
        )

    def batches(self, *, follow: bool = False) -> Iterator[list[Any]]:
        for records in scan(self._settings, self.name, follow=follow):
            yield self.read(records)[1]

    def read(self, records: Sequence[Message]) -> tuple[Sequence[Message], list[Any]]:
        """The records that can be read and are wanted, and the row of each."""
        if self._has_deletions:
            records = [record for record in records if record.value() is not None]
        rows, problems, wanted = self._attempt(records)
        for index, why in problems.items():
            partition, offset = place = records[index].partition(), records[index].offset()
            if place not in self.unreadable:
                self.unreadable.add(place)
                complain(f"{self.name}[{partition}]@{offset}: {why}")
        if problems:
            records = [record for index, record in enumerate(records) if index not in problems]
        return records if wanted is None else list(compress(records, wanted)), rows


def _one_by_one(decode: Callable[[Message], Any], records: Sequence[Message]) -> _Attempt:
    rows: list[Any] = []
    problems: dict[int, object] = {}
    for index, record in enumerate(records):
        try:
            rows.append(decode(record))
        except Unreadable as problem:
            problems[index] = problem
        except (UnknownKind, msgspec.DecodeError, UnicodeDecodeError):
            problems[index] = "not a known record"
    return rows, problems, None


def _avro(settings: Settings, topic: str, mask: _Mask | None) -> Callable[[Sequence[Message]], _Attempt]:
    # Arrow is slow to import, and only these topics need it.
    from turnstream.kafka.arrow_rows import structs
    from turnstream.kafka.avro_tables import AvroTableReader

    reader = AvroTableReader(settings, schemas.packaged(_SCHEMAS[topic]))
    wrap = {"turn-usage": views.as_json, "open-turns": views.as_open_json}.get(topic)

    def attempt(records: Sequence[Message]) -> _Attempt:
        table, problems = reader.read(list(map(Message.value, records)))
        wanted = mask(table).to_pylist() if mask and table else None
        rows = structs(table if wanted is None else table.filter(wanted))
        return list(map(wrap, rows)) if wrap else rows, dict(problems), wanted

    return attempt
