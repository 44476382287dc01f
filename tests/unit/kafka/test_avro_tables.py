"""A batch reads as its records would one by one, whoever wrote them."""

import io
import json
import random
from pathlib import Path

import fastavro
import pytest

from turnstream.kafka import framing
from turnstream.kafka.avro_tables import AvroTableReader
from turnstream.kafka.framing import AvroReader, BadRecord
from turnstream.kafka.schemas import Schema, packaged
from turnstream.settings import Settings

STORED = Path(__file__).parents[2] / "stored" / "format-1"
CURRENT = packaged("TurnUsage")
RELEASED = Schema.parse((STORED / "TurnUsage.avsc").read_text())
OLD = [bytes.fromhex(json.loads(line)[1]) for line in (STORED / "turn-usage.jsonl").read_text().splitlines()]


def newer_schema():
    schema = json.loads(CURRENT.text.replace('"no_observations",', '"no_observations","eclipse",'))
    schema["fields"].append({"name": "weather", "type": "string", "default": "fair"})
    return Schema.parse(json.dumps(schema))


NEWER = newer_schema()


@pytest.fixture(autouse=True)
def published(monkeypatch):
    writers = {b"\xc3\x01" + one.fingerprint: one for one in (RELEASED, NEWER)} | {b"\0\0\0\0\7": CURRENT}
    look_up = AvroReader.writer
    monkeypatch.setattr(
        framing.AvroReader, "writer", lambda self, header: writers.get(header) or look_up(self, header)
    )


def written(schema, header, **changes):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema.parsed, one_by_one(OLD)[0][0] | changes)
    return header + body.getvalue()


def one_by_one(values):
    reader, rows, bad = AvroReader(Settings.load(), CURRENT), [], []
    for index, value in enumerate(values):
        try:
            rows.append(reader.read(value))
        except BadRecord:
            bad.append(index)
    return rows, bad


def mixed():
    return [
        OLD[0],
        written(CURRENT, b"\0\0\0\0\7", labels={"customer": "é"}),
        written(NEWER, b"\xc3\x01" + NEWER.fingerprint, unknown_reason="eclipse"),
        *OLD[1:],
        written(CURRENT, b"\xc3\x01" + CURRENT.fingerprint, observed_by_model=[]),
    ]


def test_every_writer_and_framing_is_read_together_and_in_order(monkeypatch):
    values = mixed()
    expected, _ = one_by_one(values)
    monkeypatch.delattr(AvroReader, "read")
    decoded = AvroTableReader(Settings.load(), CURRENT).read(values)
    assert decoded.rows() == expected
    assert expected[2]["unknown_reason"] == "other"


def test_a_bad_record_costs_no_other():
    values = [*mixed(), None, b"", b"{}", b"\0", b"\xc3", OLD[0][:30], OLD[0].replace(b"closed", b"\xff" * 6)]
    random.Random(1).shuffle(values)
    decoded = AvroTableReader(Settings.load(), CURRENT).read(values)
    assert (decoded.rows(), sorted(decoded.unreadable)) == one_by_one(values)
    assert len(decoded.unreadable) == 7


def test_no_records_give_an_empty_table():
    assert AvroTableReader(Settings.load(), CURRENT).read([]).rows() == []
