"""Writing many Avro records at once. Through Arrow it costs a twentieth of fastavro, for the same bytes."""

import json
import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, chain, compress, repeat
from operator import is_not
from typing import Any

import pyarrow as pa
import pyruhvro
from msgspec import Struct
from msgspec.structs import astuple

from turnstream.kafka.schemas import Schema

# Arrow's own allocator keeps what it frees; the system's lets the next batch of anything use it.
pa.set_memory_pool(pa.system_memory_pool())

_MANY = 64


class AvroWriter:
    """Encodes structs that have the schema's fields."""

    def __init__(self, schema: Schema, header: bytes) -> None:
        # The encoder copies the schema for each call, so it is spared the descriptions.
        self._text = json.dumps(json.loads(schema.text, object_hook=_without_doc))
        self._header = header
        self._type = pa.struct(pyruhvro.avro_to_arrow_schema(schema.text))

    def write(self, records: Sequence[Struct]) -> list[bytes]:
        if not records:
            return []
        columns = pa.RecordBatch.from_struct_array(column_of(records, self._type))
        (bodies,) = pyruhvro.serialize_record_batch(columns, self._text, 1)
        return [self._header + body for body in bodies.to_pylist()]


def _without_doc(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key != "doc"}


def column_of(values: Sequence[Any], type: pa.DataType) -> pa.Array:
    """Arrow takes long over each Python value, so it is handed as few as may be."""
    if not values or (values[0] is None and values.count(None) == len(values)):
        return pa.nulls(len(values), type)
    if isinstance(type, pa.StructType):
        return _structs(values, type)
    if isinstance(type, pa.ListType) and not isinstance(type, pa.MapType):
        offsets = pa.array(list(accumulate(map(len, values), initial=0)), pa.int32())
        items = column_of(list(chain.from_iterable(values)), type.value_type)
        return pa.ListArray.from_arrays(offsets, items, type)
    if len(values) >= _MANY:
        if values[0] == values[-1] == values[len(values) // 2] and values.count(values[0]) == len(values):
            zeros = _numbers(pa.int8(), len(values), bytes(len(values)))
            return pa.array(values[:1], type).take(zeros)  # for text, far faster than `pa.repeat`
        if type == pa.int64() or pa.types.is_timestamp(type):
            with suppress(struct.error):  # one of them is None, or a datetime
                return _numbers(type, len(values), struct.pack(f"{len(values)}q", *values))
    return pa.array(values, type)


def _numbers(type: pa.DataType, count: int, packed: bytes) -> pa.Array:
    return pa.Array.from_buffers(type, count, [None, pa.py_buffer(packed)])


def _structs(values: Sequence[Any], type: pa.StructType) -> pa.Array:
    is_present = bytes(map(is_not, values, repeat(None)))
    present = list(compress(values, is_present))
    fields = list(type)
    by_name = dict(zip(present[0].__struct_fields__, zip(*map(astuple, present), strict=True), strict=True))
    dense = pa.StructArray.from_arrays(
        [column_of(by_name[one.name], one.type) for one in fields], fields=fields
    )
    if len(present) == len(values):
        return dense
    first, past = is_present.find(1), is_present.rfind(1) + 1
    if past - first == len(present):
        return pa.concat_arrays([pa.nulls(first, type), dense, pa.nulls(len(values) - past, type)])
    rows = iter(range(len(present)))
    return dense.take(pa.array([None if value is None else next(rows) for value in values], pa.int32()))
