"""Writing many Avro records at once. Through Arrow it costs a twentieth of fastavro, for the same bytes."""

import json
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import accumulate, repeat
from operator import iadd, is_not
from typing import Any

import pyarrow as pa
import pyruhvro
from msgspec import Struct
from msgspec.structs import astuple

from turnstream.kafka.schemas import Schema

# Arrow's own allocator keeps what it frees; the system's lets the next batch of anything use it.
pa.set_memory_pool(pa.system_memory_pool())

_MANY = 64
_STRUCT_CODES = {pa.int32().id: "i", pa.int64().id: "q", pa.timestamp("ms").id: "q", pa.float64().id: "d"}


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
    is_long = len(values) >= _MANY
    if is_long and _is_constant(values):
        zeros = pa.Array.from_buffers(pa.int8(), len(values), [None, pa.py_buffer(bytes(len(values)))])
        return column_of(values[:1], type).take(zeros)  # for text, far faster than `pa.repeat`
    if isinstance(type, pa.ListType) and not isinstance(type, pa.MapType):
        offsets = _numbers(list(accumulate(map(len, values), initial=0)), pa.int32())
        return pa.ListArray.from_arrays(offsets, column_of(_end_to_end(values), type.value_type), type)
    if is_long and type.id in _STRUCT_CODES:
        with suppress(struct.error):  # one of them is None, or a datetime
            return _numbers(values, type)
    return pa.array(values, type)


def _is_constant(values: Sequence[Any]) -> bool:
    return values[0] == values[-1] == values[len(values) // 2] and values.count(values[0]) == len(values)


def _numbers(values: Sequence[Any], type: pa.DataType) -> pa.Array:
    packed = struct.Struct(f"{len(values)}{_STRUCT_CODES[type.id]}").pack(*values)
    return pa.Array.from_buffers(type, len(values), [None, pa.py_buffer(packed)])


def _end_to_end(parts: Iterable[Sequence[Any]]) -> list[Any]:
    """Unlike `chain`, it copies each part in one step."""
    return reduce(iadd, parts, [])


def _structs(values: Sequence[Any], type: pa.StructType) -> pa.Array:
    present = list(filter(None, values))
    fields, names = list(type), present[0].__struct_fields__
    cells = _end_to_end(map(astuple, present))
    if len(cells) != len(present) * len(names):
        raise ValueError("expected structs that all have the same fields")
    columns = [column_of(cells[names.index(one.name) :: len(names)], one.type) for one in fields]
    dense = pa.StructArray.from_arrays(columns, fields=fields)
    if len(present) == len(values):
        return dense
    is_present = bytes(map(is_not, values, repeat(None)))
    first, past = is_present.find(1), is_present.rfind(1) + 1
    if past - first == len(present):
        return pa.concat_arrays([pa.nulls(first, type), dense, pa.nulls(len(values) - past, type)])
    rows = iter(range(len(present)))
    return dense.take(pa.array([None if value is None else next(rows) for value in values], pa.int32()))
