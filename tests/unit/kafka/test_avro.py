import io
import json

import fastavro
import msgspec
import pytest
from hypothesis import given, settings

from tests.support.events import observation, outcome
from tests.unit.accounting.harness import IDLE, Books
from tests.unit.accounting.strategies import turns
from turnstream.kafka import schemas
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.model.summary import JobEvent, TurnUsage

NAMES = ["TurnUsage", "JobEvent"]


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from nodes(child)


def plain(value):
    if isinstance(value, msgspec.Struct):
        return {
            name: plain(field) for name, field in msgspec.structs.asdict(value).items() if name != "last_call"
        }  # the feed leaves that out
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def assert_writes_fastavros_bytes(feed):
    for name, records in (("JobEvent", feed), ("TurnUsage", [one.usage for one in feed if one.usage])):
        schema = schemas.packaged(name)
        expected = []
        for record in records:
            fastavro.schemaless_writer(out := io.BytesIO(), schema.parsed, plain(record), strict=True)
            expected.append(b"head" + out.getvalue())
        assert expected
        assert AvroWriter(schema, b"head").write(records) == expected


@settings(max_examples=60)
@given(turns("job-1"), turns("jöb-2"), turns("job-3"))
def test_the_batch_writer_writes_fastavros_bytes(one, two, three):
    assert_writes_fastavros_bytes(Books("whole").take(*one, *two, *three).wait(IDLE).feed)


@pytest.mark.parametrize("by_kind", [False, True])
def test_the_batch_writer_takes_long_columns_that_are_constant_or_nearly_so(by_kind):
    events = []
    for number in range(100):
        job, is_odd_one = f"j{number}", number == 17
        call = observation(job, "a", 2**63 - 1 - number, history_bytes=None if is_odd_one else number)
        call["observation"] |= {"finish_reason": "b" if is_odd_one else "a", "price_context": {"a": "b"}}
        events += [call | {"labels": {"team": "x"}}, outcome(job, 1)]
    feed = Books("whole").take(*events).feed
    assert_writes_fastavros_bytes(sorted(feed, key=lambda one: one.kind) if by_kind else feed)


def test_the_batch_writer_takes_the_extremes():
    call = observation(
        "j\0", "a", 2**63 - 1, context_limit_tokens=1, context_window_source="provider_reported"
    )
    call["observation"] |= {"price_context": {"speed": "fast"}, "billed_units": {"a": None, "b": 2**63 - 1}}
    first = call | {"occurred_at": "0001-01-01T00:00:00Z", "labels": {"": "", "𝄞": "\n"}}
    last = outcome("j\0", 1) | {"occurred_at": "9999-12-31T23:59:59.999Z"}
    assert_writes_fastavros_bytes(Books("whole").take(first, last).feed)


@pytest.mark.parametrize("name", NAMES)
def test_every_field_has_a_doc_and_every_enum_and_optional_field_a_default(name):
    for node in nodes(json.loads(schemas.packaged(name).text)):
        for field in node.get("fields", ()):
            assert field["doc"], field["name"]
            assert "default" in field or not isinstance(field["type"], list), field["name"]
        assert "default" in node or node.get("type") != "enum"


@pytest.mark.parametrize("type", [TurnUsage, JobEvent])
def test_the_types_have_the_schemas_fields_in_its_order(type):
    fields = json.loads(schemas.packaged(type.__name__).text)["fields"]
    assert type.__struct_fields__ == tuple(field["name"] for field in fields)
