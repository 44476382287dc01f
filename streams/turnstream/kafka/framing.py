"""How an Avro record names its schema: Confluent's wire format, or single-object encoding."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import fastavro

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.kafka.scanning import scan
from turnstream.kafka.schemas import Schema
from turnstream.settings import ReaderSettings

if TYPE_CHECKING:
    from turnstream.kafka.registry import Registry

_CONFLUENT = b"\x00"
_SINGLE_OBJECT = b"\xc3\x01"
_HEADER_BYTES = {_CONFLUENT: 5, _SINGLE_OBJECT[:1]: 10}


def publish(settings: ReaderSettings, schemas: Mapping[str, Schema]) -> dict[str, bytes]:
    """Makes each topic's schema known to readers, and returns what its records must start with."""
    texts = {schema.fingerprint.hex().encode(): schema.text.encode() for schema in schemas.values()}
    clients.write_now(settings, settings.schemas_topic, texts)
    if settings.schema_registry_url is None:
        return {topic: _SINGLE_OBJECT + schema.fingerprint for topic, schema in schemas.items()}
    registry = _registry(settings)
    return {topic: _CONFLUENT + registry.register(topic, one).to_bytes(4) for topic, one in schemas.items()}


class BadRecord(TurnstreamError):
    """This one record cannot be read. Others may be."""


def header_of(value: bytes | None) -> bytes:
    """The bytes that name a record's schema, if it is framed at all."""
    return value[: 10 if value[0] else 5] if value else b""


class AvroReader:
    """Reads records in either framing into `schema`, whichever version of it wrote them."""

    def __init__(self, settings: ReaderSettings, schema: Schema) -> None:
        self._settings = settings
        self._schema = schema
        self._writers = {_SINGLE_OBJECT + schema.fingerprint: schema}

    def read(self, value: bytes | None) -> dict[str, Any]:
        """May block to look a new schema up. Raises `TurnstreamError`."""
        header = header_of(value)
        writer = self.writer(header)
        # Resolving one schema against another doubles the cost, so skip it when they are the same.
        reader = None if writer.fingerprint == self._schema.fingerprint else self._schema.parsed
        body = io.BytesIO((value or b"")[len(header) :])
        try:
            return fastavro.schemaless_reader(body, writer.parsed, reader)  # type: ignore[return-value]
        except Exception as error:  # fastavro has no one error for bytes that do not fit
            raise BadRecord(f"a record does not fit its Avro schema ({type(error).__name__})") from None

    def writer(self, header: bytes) -> Schema:
        """The schema that a header names. May block to look it up. Raises `TurnstreamError`."""
        if header in self._writers:
            return self._writers[header]
        if len(header) != _HEADER_BYTES.get(header[:1]) or not header.startswith(
            (_CONFLUENT, _SINGLE_OBJECT)
        ):
            raise BadRecord("a record is not Avro in either framing; who else writes to this topic?")
        if header.startswith(_CONFLUENT):
            self._writers[header] = _registry(self._settings).fetch(int.from_bytes(header[1:]))
            return self._writers[header]
        topic, key = self._settings.schemas_topic, header[2:].hex()
        for records in scan(self._settings, topic):
            for record in records:
                if record.key() == key.encode() and (text := record.value()):
                    self._writers[header] = Schema.parse(text.decode())
        if header not in self._writers:
            raise TurnstreamError(f"{topic} has no schema with fingerprint {key}; check TURNSTREAM_APP_ID")
        return self._writers[header]


def _registry(settings: ReaderSettings) -> "Registry":
    from turnstream.kafka.registry import Registry  # its HTTP client is slow to import

    return Registry(settings)
