"""Our records in other people's readers, and newer records in ours."""

import io
import json

import avro.io
import avro.schema
import fastavro
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.cluster import Topics
from tests.support.events import turn
from tests.support.processes import run_cli
from tests.support.registry import schema_registry
from tests.unit.accounting.harness import Books
from tests.unit.kafka.test_avro import plain
from turnstream.kafka import clients, framing, schemas
from turnstream.kafka.scanning import scan
from turnstream.model.summary import with_datetimes


def values(app, topic):
    return [
        record.value() for records in scan(app.settings, app.settings.topics[topic]) for record in records
    ]


def test_apaches_reader_reads_single_object_records_with_the_schemas_topic(environment, workers):
    app = Topics(environment)
    app.send([event | {"labels": {"customer": "acme"}} for event in turn("j")])
    workers(environment, model_event_consumer="model-events-v1")
    app.summaries(1)
    published = {
        row["fingerprint"]: avro.schema.parse(json.dumps(row["schema"])) for row in app.read("schemas")
    }

    def read(value):
        schema = published[value[2:10].hex()]
        # Unlike Java's, Apache's Python package leaves a logical type's braces in the canonical form.
        canonical = schema.canonical_form.replace('{"type":"long"}', '"long"')
        assert value[:10] == b"\xc3\x01" + avro.schema.parse(canonical).fingerprint("CRC-64-AVRO")
        return avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(io.BytesIO(value[10:])))

    (summary,) = map(read, values(app, "turn-usage"))
    assert (summary["usage"]["input_tokens"], summary["labels"]) == (200, {"customer": "acme"})
    assert [summary] == app.summaries()
    assert [read(value) for value in values(app, "job-events")] == app.read("job-events") != []


def test_confluents_deserializer_reads_registry_records(environment, workers):
    with schema_registry() as (url, subjects):
        environment |= {"TURNSTREAM_SCHEMA_REGISTRY_URL": url}
        app = Topics(environment)
        app.send(turn("j"))
        workers(environment)
        ours = app.summaries(1)
        topic = app.settings.turn_usage_topic
        (value,) = values(app, "turn-usage")
        assert value[:5] == b"\0" + subjects[f"{topic}-value"].to_bytes(4)
        theirs = AvroDeserializer(SchemaRegistryClient({"url": url}))
        assert [theirs(value, SerializationContext(topic, MessageField.VALUE))] == ours
        assert ours[0]["usage"]["output_tokens"] == 20
    without = run_cli(environment | {"TURNSTREAM_SCHEMA_REGISTRY_URL": ""}, "tail")
    assert "set TURNSTREAM_SCHEMA_REGISTRY_URL" in without.stderr


@pytest.mark.parametrize("with_registry", [False, True])
def test_todays_reader_reads_a_record_with_a_new_nested_field_and_a_new_symbol(environment, with_registry):
    newer = json.loads(schemas.packaged("TurnUsage").text)
    fields = {field["name"]: field["type"] for field in newer["fields"]}
    fields["usage"]["fields"].insert(1, {"name": "audio_tokens", "type": ["null", "long"], "default": None})
    fields["unknown_reason"][1]["symbols"].insert(0, "newer_reason")
    schema = schemas.Schema.parse(json.dumps(newer))
    today = plain(with_datetimes(Books("whole").take(*turn("j")).feed[-1].usage))
    record = today | {"usage": today["usage"] | {"audio_tokens": 5}, "unknown_reason": "newer_reason"}
    fastavro.schemaless_writer(body := io.BytesIO(), schema.parsed, record)

    with schema_registry() as (url, _):
        app = Topics(environment | ({"TURNSTREAM_SCHEMA_REGISTRY_URL": url} if with_registry else {}))
        topic = app.settings.turn_usage_topic
        header = framing.publish(app.settings, {topic: schema})[topic]
        clients.write_now(app.settings, topic, {b"j": header + body.getvalue()})
        assert app.summaries() == [today | {"unknown_reason": "other"}]
